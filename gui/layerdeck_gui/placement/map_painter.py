"""Draws the layer map. Neighbours on one device are one labelled bar, which keeps it quick."""

from itertools import groupby
from typing import NamedTuple

from PySide6.QtCore import QLineF, QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QPainter, QPen

from layerdeck.plan.groups import Selection
from layerdeck.plan.placement import cache_homes, place
from layerdeck.plan.plan import Plan
from layerdeck_gui.common.theme import Theme, blend
from layerdeck_gui.placement.grid import HEADER_HEIGHT, Geometry, Grid, Spot

_CENTRE = Qt.AlignmentFlag.AlignCenter


class Look(NamedTuple):
    devices: tuple[str | None, ...]
    pinned: bool
    selected: bool


class Bar(NamedTuple):
    first: int
    last: int
    row: int
    look: Look


def bars(grid: Grid, plan: Plan, selection: Selection) -> list[Bar]:
    placement, caches = place(plan), cache_homes(plan)
    devices = placement.devices
    pinned = {plan.model.by_name[name].index for name in plan.pinned}

    def look(spot: Spot) -> Look | None:
        indices = grid.cells.get(spot, ())
        held: tuple[str | None, ...]
        if spot.row == 0 and 0 <= spot.column < grid.columns:
            held = (caches[spot.column] if spot.column < plan.model.used_layer_count else None,)
        elif spot.column == grid.columns and plan.model.tied_embedding:
            held = (placement.output,)
        elif indices:
            held = tuple(dict.fromkeys([devices[index] for index in indices]))
        else:
            return None
        selected = bool(selection) and grid.is_selected(spot, selection)
        return Look(held, not pinned.isdisjoint(indices), selected)

    found = [Bar(c, c, 0, side) for c in (-1, grid.columns) if (side := look(Spot(c, 0)))]
    for row in range(grid.rows):
        column = 0
        for same, run in groupby(look(Spot(c, row)) for c in range(grid.columns)):
            length = len(list(run))
            if same:
                found.append(Bar(column, column + length - 1, row, same))
            column += length
    return found


class MapPainter:
    def __init__(self, painter: QPainter, geometry: Geometry, theme: Theme, plan: Plan) -> None:
        self._painter, self._geometry, self._theme = painter, geometry, theme
        self._colours = {d.name: theme.device(plan.machine, d.name) for d in plan.machine.all}
        self._ink = theme["on_device"]

    def _colour(self, device: str | None, faded: bool) -> QColor:
        colour = self._colours.get(device or "", self._theme["raised"])
        return blend(colour, self._theme["surface"], 0.55) if faded else colour

    def axes(self) -> None:
        painter, geometry, grid = self._painter, self._geometry, self._geometry.grid
        painter.setPen(self._theme["muted"])
        for row, title in enumerate(grid.titles):
            top = HEADER_HEIGHT + row * geometry.row_height - 1
            box = QRectF(0, top, geometry.titles_width - 8, geometry.row_height)
            painter.drawText(
                box, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter, title
            )
        every = next((n for n in (1, 2, 5, 10, 20, 50, 100) if n * geometry.step >= 24), 500)
        for column in range(0, grid.columns, every):
            middle = geometry.left + (column + 0.5) * geometry.step
            painter.drawText(QRectF(middle - 20, 0, 40, HEADER_HEIGHT - 2), _CENTRE, str(column))

    def cells(self, found: list[Bar]) -> None:
        painter, geometry = self._painter, self._geometry
        fade = any(bar.look.selected for bar in found)
        boxes = [geometry.rect(bar.first, bar.last, bar.row) for bar in found]
        hatch = QBrush(QColor(0, 0, 0, 110), Qt.BrushStyle.BDiagPattern)
        for bar, box in zip(found, boxes, strict=True):
            height = box.height() / len(bar.look.devices)
            for position, device in enumerate(bar.look.devices):
                stripe = QRectF(box.x(), box.y() + position * height, box.width(), height)
                painter.fillRect(stripe, self._colour(device, fade and not bar.look.selected))
            if bar.look.pinned:
                painter.fillRect(box, hatch)
        if geometry.step >= 4:
            seam = self._theme["surface"]
            seam.setAlpha(130)
            painter.setPen(seam)
            xs = (
                round(geometry.left + n * geometry.step) - 1
                for n in range(1, geometry.grid.columns)
            )
            painter.drawLines([QLineF(x, HEADER_HEIGHT, x, geometry.height) for x in xs])
        for bar, box in zip(found, boxes, strict=True):
            self._label(bar, box, fade and not bar.look.selected)
            if bar.look.selected:
                painter.setPen(QPen(self._theme["text"], 1))
                painter.drawRect(box.adjusted(0, 0, -1, -1))

    def _label(self, bar: Bar, box: QRectF, faded: bool) -> None:
        painter = self._painter
        text = " + ".join(device or "unused" for device in bar.look.devices)
        painter.save()
        if not 0 <= bar.first < self._geometry.grid.columns:
            long = f"{'Embeddings' if bar.first < 0 else 'Output'} · {text}"
            text = (
                long if painter.fontMetrics().horizontalAdvance(long) + 6 < box.height() else text
            )
            painter.translate(box.center())
            painter.rotate(-90)
            box = QRectF(-box.height() / 2, -box.width() / 2, box.height(), box.width())
        width = painter.fontMetrics().horizontalAdvance(text) + 6
        if width <= box.width() and box.height() >= 8:
            if len(bar.look.devices) == 1:
                plate = QRectF(box.center().x() - width / 2, box.y(), width, box.height())
                painter.fillRect(plate, self._colour(bar.look.devices[0], faded))
            painter.setPen(
                self._theme["muted"] if faded or not any(bar.look.devices) else self._ink
            )
            painter.drawText(box.adjusted(0, -3, 0, 3), _CENTRE, text)
        painter.restore()
