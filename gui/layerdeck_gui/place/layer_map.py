"""The layer map: a column for each layer, a row for each role. Select a box and drag it."""

from PySide6.QtCore import QEvent, QPoint, QRectF, QSize, Qt
from PySide6.QtGui import (
    QContextMenuEvent,
    QFontMetrics,
    QHelpEvent,
    QKeyEvent,
    QKeySequence,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPen,
)
from PySide6.QtWidgets import QToolTip, QWidget

from layerdeck.base.units import format_size
from layerdeck.plan.groups import Pin, Selection, pins_of
from layerdeck.plan.placement import cache_homes, place
from layerdeck_gui.common.theme import Theme, small_font
from layerdeck_gui.common.widgets import tip
from layerdeck_gui.place.drag import Dragger, show_move_menu
from layerdeck_gui.place.grid import HEADER_HEIGHT, Geometry, Grid, Spot
from layerdeck_gui.place.map_painter import Bar, MapPainter, bars
from layerdeck_gui.state.document import Document

_ARROWS = {
    Qt.Key.Key_Left: (-1, 0),
    Qt.Key.Key_Right: (1, 0),
    Qt.Key.Key_Up: (0, -1),
    Qt.Key.Key_Down: (0, 1),
    Qt.Key.Key_Home: (-9999, 0),
    Qt.Key.Key_End: (9999, 0),
}


class LayerMap(QWidget):
    def __init__(self, document: Document, theme: Theme, dragger: Dragger) -> None:
        super().__init__()
        self._document, self._theme, self._dragger = document, theme, dragger
        self.grid: Grid | None = None
        self._anchor = self._cursor = Spot(0, 0)
        self._sweep = ""  # what the pressed mouse selects: cells, layers or rows
        self._before = Selection()
        self._keyboard = False
        self._bars: list[Bar] = []
        self._colours: object = None
        self._titles_width = 0
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)  # spares the card behind it
        self.setAccessibleName("Layer map")
        self.setAccessibleDescription("Arrows move, Shift extends, and Ctrl+1 to 9 move to a lane.")
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setMouseTracking(True)
        document.model_changed.connect(self._rebuild)
        for signal in (document.plan_changed, document.selection_changed, theme.changed):
            signal.connect(self._repaint)

    def _repaint(self) -> None:
        """Only the bars that changed, unless all colours did."""
        if self.grid is None:
            return
        plan, before = self._document.plan, self._bars
        self._bars = bars(self.grid, plan, self._document.selection)
        colours = (self._theme.name, plan.machine.names, self._fades())
        if colours != self._colours:
            self._colours = colours
            self.update()
            return
        geometry, changed = self._geometry(), QRectF()
        for bar in set(before) ^ set(self._bars):
            changed |= geometry.rect(bar.first, bar.last, bar.row)
        if not changed.isEmpty():
            self.update(changed.toAlignedRect().adjusted(-2, -2, 2, 2))

    def _fades(self) -> bool:
        return any(bar.look.selected for bar in self._bars)

    def _rebuild(self) -> None:
        self.grid = Grid(self._document.plan.model)
        self._anchor = self._cursor = Spot(0, 0)
        self._bars, self._colours = [], None
        widest = max(map(QFontMetrics(small_font()).horizontalAdvance, self.grid.titles))
        self._titles_width = widest + 10
        self.setMinimumHeight(HEADER_HEIGHT + 13 * max(self.grid.rows, 5))
        self.updateGeometry()

    def sizeHint(self) -> QSize:
        return QSize(600, HEADER_HEIGHT + 18 * (self.grid.rows if self.grid else 6))

    def _geometry(self) -> Geometry:
        assert self.grid
        return Geometry(self.grid, self.width(), self.height(), self._titles_width)

    def span(self) -> tuple[float, float]:
        """Where the layers' columns begin and end, for the slider to line up with."""
        if self.grid is None:
            return 0, self.width()
        geometry = self._geometry()
        return geometry.left, geometry.left + max(geometry.step * self.grid.columns, 1)

    def centre_of(self, column: int, row: int) -> QPoint:
        return self._geometry().rect(column, column, row).center().toPoint()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(event.rect(), self._theme["surface"])
            if self.grid is None:
                return
            geometry, exposed = self._geometry(), QRectF(event.rect())
            painter.setFont(small_font())
            drawing = MapPainter(painter, geometry, self._theme, self._document.plan)
            drawing.axes(exposed)
            drawing.cells(self._bars, exposed, self._fades())
            if self._keyboard and self.hasFocus():
                painter.setPen(QPen(self._theme["accent"], 2))
                painter.drawRect(geometry.rect(self._cursor.column, *self._cursor))

    def _swept(self) -> Selection:
        assert self.grid
        first, last = self._anchor, self._cursor
        if self._sweep == "layers":
            first, last = Spot(first.column, 0), Spot(last.column, self.grid.rows - 1)
        elif self._sweep == "rows":
            first, last = Spot(0, first.row), Spot(self.grid.columns - 1, last.row)
        return self._before | self.grid.box(first, last)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if self.grid is None or event.button() != Qt.MouseButton.LeftButton:
            return
        geometry, point, keys = self._geometry(), event.position(), event.modifiers()
        spot, selection = geometry.spot(point), self._document.selection
        on_titles, on_numbers = point.x() < geometry.titles_width, point.y() < HEADER_HEIGHT
        if self._keyboard:
            self._keyboard = False
            self.update()
        if not (keys or on_titles or on_numbers) and self.grid.is_selected(spot, selection):
            alone = self.grid.box(spot, spot)
            origin = event.globalPosition().toPoint()
            self._dragger.arm(self, origin, lambda: self._document.select(alone))
            return
        self._sweep = "rows" if on_titles else "layers" if on_numbers else "cells"
        self._before = selection if keys & Qt.KeyboardModifier.ControlModifier else Selection()
        self._anchor = self._anchor if keys & Qt.KeyboardModifier.ShiftModifier else spot
        self._cursor = spot
        self._document.select(self._swept())

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self.grid is None:
            return
        spot = self._geometry().spot(event.position())
        if self._sweep:
            self._cursor = spot
            self._document.select(self._swept())
        holds = not self._sweep and self.grid.is_selected(spot, self._document.selection)
        self.setCursor(Qt.CursorShape.OpenHandCursor if holds else Qt.CursorShape.CrossCursor)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._sweep, self._before = "", Selection()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if self.grid is None:
            return
        if step := _ARROWS.get(Qt.Key(event.key())):
            column, row = self._cursor
            self._cursor = self.grid.clamp(Spot(column + step[0], row + step[1]))
            if not event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
                self._anchor = self._cursor
        elif event.matches(QKeySequence.StandardKey.SelectAll):
            self._anchor, self._cursor = Spot(0, 0), Spot(self.grid.columns, self.grid.rows - 1)
        elif event.key() == Qt.Key.Key_Escape:
            self._document.select(Selection())
            return
        else:
            super().keyPressEvent(event)
            return
        self._keyboard = True
        self._document.select(self._swept())
        self.update()

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        if self.grid is None:
            return
        spot = self._geometry().spot(event.pos().toPointF())
        by_mouse = event.reason() == QContextMenuEvent.Reason.Mouse
        if by_mouse and not self.grid.is_selected(spot, self._document.selection):
            self._document.select(self.grid.box(spot, spot))
        show_move_menu(self, self._document, event.globalPos())

    def _describe(self, spot: Spot) -> str:
        assert self.grid
        plan = self._document.plan
        if spot.row == 0 and 0 <= spot.column < self.grid.columns:
            sizes = self._document.figures.layer_context
            size = f", {format_size(sizes[spot.column])}" if sizes else ""
            return f"KV cache of layer {spot.column}: {cache_homes(plan)[spot.column]}{size}"
        devices = place(plan).devices
        tensors = [
            plan.model.tensors[n] for n in self.grid.cells.get(self.grid.canonical(spot), ())
        ]
        lines = []
        for tensor in tensors[:16]:
            where = devices[tensor.index] or "unused"
            if (pin := pins_of(plan).of([tensor.index])) is not Pin.NONE:
                where += f" ({pin.value})"
            size = format_size(tensor.nbytes)
            lines.append(f"{tensor.name}: {where}, {tensor.type.name}, {size}")
        return "\n".join(lines)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and self.grid:
            spot = self._geometry().spot(event.pos().toPointF())
            QToolTip.showText(event.globalPos(), tip(self._describe(spot)), self)
            return True
        return super().event(event)
