"""Dragging a selection from the map, a lane or the tree onto a lane.

It follows the mouse itself instead of using QDrag: nothing leaves the window, the lanes repaint
their previews freely, and it works on every platform plug-in.
"""

from collections.abc import Callable

from PySide6.QtCore import QEvent, QObject, QPoint, Qt, Signal
from PySide6.QtGui import QKeyEvent, QMouseEvent
from PySide6.QtWidgets import QApplication, QMenu, QWidget

from layerdeck.base.units import format_size
from layerdeck.plan.edits import release_pins
from layerdeck.plan.groups import Selection, describe
from layerdeck_gui.common.widgets import Card, Label, menu_text, row
from layerdeck_gui.state.document import Document

_GHOST_OFFSET = QPoint(14, 12)


def selection_summary(document: Document, selection: Selection) -> str:
    model = document.plan.model
    size = sum(model.tensors[index].nbytes for index in selection.tensors)
    what = describe(model, selection)[:80]
    return f"{what} · {format_size(size)}" if size else what


def fill_move_menu(menu: QMenu, document: Document) -> QMenu:
    """Everything that a drag does, as a menu."""
    menu.clear()
    selection = document.selection
    for position, device in enumerate(document.plan.machine.all, 1):
        keys = f"\tCtrl+{position}" if position < 10 else ""
        action = menu.addAction(menu_text(f"Move to {device.name}") + keys)
        action.triggered.connect(lambda _=False, name=device.name: document.move(selection, name))
        action.setEnabled(bool(selection))
    release = menu.addAction("Release pins")
    release.setEnabled(release_pins(document.plan, selection).pins != document.plan.pins)
    release.triggered.connect(
        lambda: document.edit(release_pins(document.plan, selection), "Release pins")
    )
    return menu


def show_move_menu(parent: QWidget, document: Document, position: QPoint) -> None:
    menu = fill_move_menu(QMenu(parent), document)
    menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    menu.popup(position)


class Dragger(QObject):
    started = Signal(object)  # the Selection
    hovered = Signal(str)  # a device, or nothing
    ended = Signal()

    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self.lane_at: Callable[[QPoint], str] = lambda _: ""
        self._source: QWidget | None = None
        self._ghost: Card | None = None
        self._origin = QPoint()
        self._on_click: Callable[[], None] | None = None

    @property
    def is_dragging(self) -> bool:
        return self._ghost is not None

    def arm(
        self, source: QWidget, origin: QPoint, on_click: Callable[[], None] | None = None
    ) -> None:
        """Call at a press on something selected. If the mouse then moves, that is a drag."""
        self._cancel()
        self._source, self._origin, self._on_click = source, origin, on_click
        source.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QKeyEvent) and event.key() == Qt.Key.Key_Escape and self._ghost:
            if event.type() == QEvent.Type.KeyPress:
                self._cancel()
            event.accept()
            return True
        if not isinstance(event, QMouseEvent) or watched is not self._source:
            return False
        position = event.globalPosition().toPoint()
        if event.type() == QEvent.Type.MouseMove:
            self._follow(position)
            return True
        if event.type() == QEvent.Type.MouseButtonRelease:
            dragged, device = self._ghost is not None, self.lane_at(position)
            self._let_go()
            if dragged and device:
                self._document.move(self._document.selection, device)
            if dragged:
                self.ended.emit()  # Before the move, it would send the lanes to the old figures.
            elif self._on_click:
                self._on_click()
            return dragged
        return False

    def _follow(self, position: QPoint) -> None:
        assert self._source
        window = self._source.window()
        if self._ghost is None:
            if (position - self._origin).manhattanLength() < QApplication.startDragDistance():
                return
            text = selection_summary(self._document, self._document.selection)
            self._ghost = Card(row(Label(text, "strong"), margin=6))
            self._ghost.setParent(window)
            self._ghost.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
            self._ghost.adjustSize()
            self._ghost.show()
            QApplication.setOverrideCursor(Qt.CursorShape.ClosedHandCursor)
            (QApplication.instance() or self).installEventFilter(self)
            self.started.emit(self._document.selection)
        self._ghost.move(window.mapFromGlobal(position) + _GHOST_OFFSET)
        self.hovered.emit(self.lane_at(position))

    def _cancel(self) -> None:
        was_dragging = self.is_dragging
        self._let_go()
        if was_dragging:
            self.ended.emit()

    def _let_go(self) -> None:
        if self._source:
            self._source.removeEventFilter(self)
            self._source = None
        if self._ghost:
            (QApplication.instance() or self).removeEventFilter(self)
            QApplication.restoreOverrideCursor()
            self._ghost.hide()
            self._ghost.deleteLater()
            self._ghost = None
