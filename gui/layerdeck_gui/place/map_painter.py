"""Draws the layer map. Neighbours on one device are one labelled bar, which keeps it quick."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QPainter, QPen

from layerdeck.plan.groups import Pin, Pins, Selection, pins_of
from layerdeck.plan.placement import cache_homes, place
from layerdeck.plan.plan import Plan
from layerdeck_gui.common.theme import Theme, blend
from layerdeck_gui.place.grid import HEADER_HEIGHT, Geometry, Grid, Spot

_PlainLook = tuple[tuple[str | None, ...], Pin, bool]  # a Look, but much quicker to make
_LEAST_LABELLED_WIDTH = 20  # Pins cut rows into many bars that no device's name fits in.
_PIN_PATTERNS = {Pin.HAND: Qt.BrushStyle.BDiagPattern, Pin.FIT: Qt.BrushStyle.Dense6Pattern}


class Look(NamedTuple):
    devices: tuple[str | None, ...]
    pin: Pin
    selected: bool


class Bar(NamedTuple):
    first: int
    last: int
    row: int
    look: Look


def _looks(
    cells: Iterable[tuple[int, ...]],
    device_of: Callable[[int], str | None],
    pins: Pins,
    chosen: frozenset[int],
) -> list[_PlainLook]:
    has_pins = bool(pins.by_hand or pins.by_fit)
    return [
        (
            (device_of(cell[0]),) if len(cell) == 1 else tuple(dict.fromkeys(map(device_of, cell))),
            pins.of(cell) if has_pins else Pin.NONE,
            not chosen.isdisjoint(cell),
        )
        for cell in cells
    ]


def _joined(row: int, looks: list[_PlainLook]) -> list[Bar]:
    found, column = [], 0
    for same, run in groupby(looks):
        length = len(list(run))
        if same[0]:
            found.append(Bar(column, column + length - 1, row, Look(*same)))
        column += length
    return found


@lru_cache(64)
def _role_bars(
    grid: Grid,
    role: int,
    devices: tuple[str | None, ...],
    pins: Pins,
    chosen: frozenset[int],
) -> list[Bar]:
    """It is told only about its own row, so an edit elsewhere finds it remembered."""
    device_of = dict(zip(grid.row_members[role], devices, strict=True)).__getitem__
    return _joined(role + 1, _looks(grid.role_rows[role], device_of, pins, chosen))


def bars(grid: Grid, plan: Plan, selection: Selection) -> list[Bar]:
    model, placement = plan.model, place(plan)
    devices, chosen = placement.devices, selection.tensors
    pins = pins_of(plan)
    sides = (-1, grid.columns)
    side_cells = (grid.cells.get(Spot(column, 0), ()) for column in sides)
    first, last = _looks(side_cells, devices.__getitem__, pins, chosen)
    if model.tied_embedding:
        last = ((placement.output,), *last[1:])
    found = [Bar(c, c, 0, Look(*x)) for c, x in zip(sides, (first, last), strict=True) if x[0]]
    caches: list[_PlainLook] = [
        ((home if layer < model.used_layer_count else None,), Pin.NONE, layer in selection.stages)
        for layer, home in enumerate(cache_homes(plan))
    ]
    found += _joined(0, caches)
    for role, members in enumerate(grid.row_members):
        held = tuple([devices[index] for index in members])
        found += _role_bars(grid, role, held, pins.among(members), chosen & members)
    return found


class MapPainter:
    def __init__(self, painter: QPainter, geometry: Geometry, theme: Theme, plan: Plan) -> None:
        self._painter, self._geometry, self._theme = painter, geometry, theme
        self._colours = {d.name: theme.device(plan.machine, d.name) for d in plan.machine.all}
        self._ink, self._metrics = theme["on_device"], painter.fontMetrics()
        self._widths: dict[str, int] = {}
        self._to_baseline = (self._metrics.ascent() - self._metrics.descent()) / 2
        self._fills: dict[tuple[str | None, bool], QColor] = {}

    def _colour(self, device: str | None, faded: bool) -> QColor:
        if (device, faded) not in self._fills:
            colour = self._colours.get(device or "", self._theme["raised"])
            self._fills[device, faded] = blend(colour, self._theme["surface"], 0.55 * faded)
        return self._fills[device, faded]

    def _text(self, text: str, left: float, middle: float) -> None:
        """Text from a point skips the paragraph layout that text in a box goes through."""
        self._painter.drawText(QPointF(round(left), round(middle + self._to_baseline)), text)

    def axes(self, exposed: QRectF) -> None:
        geometry, grid = self._geometry, self._geometry.grid
        self._painter.setPen(self._theme["muted"])
        if exposed.left() < geometry.titles_width:
            for row, title in enumerate(grid.titles):
                middle = HEADER_HEIGHT + (row + 0.5) * geometry.row_height - 1
                self._text(title, geometry.titles_width - 8 - self._width(title), middle)
        if exposed.top() < HEADER_HEIGHT:
            every = next((n for n in (1, 2, 5, 10, 20, 50, 100) if n * geometry.step >= 24), 500)
            for column in range(0, grid.columns, every):
                left = geometry.left + (column + 0.5) * geometry.step - self._width(str(column)) / 2
                self._text(str(column), left, HEADER_HEIGHT / 2 - 1)

    def cells(self, found: list[Bar], exposed: QRectF, fade: bool) -> None:
        painter, geometry = self._painter, self._geometry
        boxes = [(bar, geometry.rect(bar.first, bar.last, bar.row)) for bar in found]
        shown = [(bar, box) for bar, box in boxes if box.intersects(exposed)]
        for bar, box in shown:
            devices, faded = bar.look.devices, fade and not bar.look.selected
            painter.fillRect(box, self._colour(devices[0], faded))
            for position, device in enumerate(devices[1:], 1):
                stripe = box.adjusted(0, position * box.height() / len(devices), 0, 0)
                painter.fillRect(stripe, self._colour(device, faded))
            if bar.look.pin is not Pin.NONE:
                painter.fillRect(box, QBrush(QColor(0, 0, 0, 110), _PIN_PATTERNS[bar.look.pin]))
        if geometry.step >= 4:
            seam = self._theme["surface"]
            seam.setAlpha(130)
            painter.setPen(seam)
            xs = (
                round(geometry.left + n * geometry.step) - 1
                for n in range(1, geometry.grid.columns)
            )
            painter.drawLines([QLineF(x, HEADER_HEIGHT, x, geometry.height) for x in xs])
        for bar, box in shown:
            self._label(bar, box, fade and not bar.look.selected)
            if bar.look.selected:
                painter.setPen(QPen(self._theme["text"], 1))
                painter.drawRect(box.adjusted(0, 0, -1, -1))

    def _width(self, text: str) -> int:
        if text not in self._widths:
            self._widths[text] = self._metrics.horizontalAdvance(text)
        return self._widths[text]

    def _label(self, bar: Bar, box: QRectF, faded: bool) -> None:
        is_in_row = 0 <= bar.first < self._geometry.grid.columns
        if is_in_row and box.width() < _LEAST_LABELLED_WIDTH:
            return
        text = " + ".join([device or "unused" for device in bar.look.devices])
        if is_in_row:
            self._write(text, bar, box, faded)
            return
        long = f"{'Embeddings' if bar.first < 0 else 'Output'} · {text}"
        self._painter.save()
        self._painter.translate(box.center())
        self._painter.rotate(-90)
        turned = QRectF(-box.height() / 2, -box.width() / 2, box.height(), box.width())
        self._write(long if self._width(long) + 6 < box.height() else text, bar, turned, faded)
        self._painter.restore()

    def _write(self, text: str, bar: Bar, box: QRectF, faded: bool) -> None:
        painter, width = self._painter, self._width(text) + 6
        if width <= box.width() and box.height() >= 8:
            centre = box.center()
            if len(bar.look.devices) == 1:
                plate = QRectF(centre.x() - width / 2, box.y(), width, box.height())
                painter.fillRect(plate, self._colour(bar.look.devices[0], faded))
            painter.setPen(
                self._theme["muted"] if faded or not any(bar.look.devices) else self._ink
            )
            self._text(text, centre.x() - width / 2 + 3, centre.y())
