"""The cards in a lane: one for each group of tensors that the device holds."""

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QRectF, QSize, Qt
from PySide6.QtGui import QColor, QContextMenuEvent, QKeyEvent, QMouseEvent, QPainter, QPen
from PySide6.QtWidgets import QListWidget, QStyledItemDelegate, QStyleOptionViewItem

from layerdeck.base.units import format_size
from layerdeck.plan.groups import Group
from layerdeck_gui.common.theme import Theme, blend, small_font
from layerdeck_gui.common.widgets import tip
from layerdeck_gui.document import Document
from layerdeck_gui.placement.drag import Dragger, show_move_menu

_PADDING, _ICON = 7, 15
Index = QModelIndex | QPersistentModelIndex


class Cards(QListWidget):
    def __init__(self, document: Document, theme: Theme, dragger: Dragger) -> None:
        super().__init__()
        self.document, self.theme, self._dragger = document, theme, dragger
        self.groups: list[Group] = []
        self.colour = QColor()
        self.setFlow(QListWidget.Flow.LeftToRight)
        self.setWrapping(True)
        self.setFont(small_font())
        self.setResizeMode(QListWidget.ResizeMode.Adjust)
        self.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self.setVerticalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setItemDelegate(_CardDelegate(self))
        self.setMinimumHeight(26)
        self.viewport().setCursor(Qt.CursorShape.OpenHandCursor)
        document.selection_changed.connect(self._repaint)

    def _repaint(self) -> None:
        self.viewport().update()

    def show_groups(self, groups: list[Group], colour: QColor) -> None:
        if (groups, colour) == (self.groups, self.colour):
            return
        self.groups, self.colour = groups, colour
        while self.count() > len(groups):
            self.takeItem(self.count() - 1)
        self.addItems([""] * (len(groups) - self.count()))
        for position, group in enumerate(groups):
            what = "with their KV cache" if group.is_home else "pinned" if group.pinned else ""
            self.item(position).setText(group.title)
            self.item(position).setToolTip(
                tip(f"{group.title}, {format_size(group.nbytes)} {what}")
            )
        self.scheduleDelayedItemsLayout()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        position = self.indexAt(event.position().toPoint()).row()
        if position < 0:
            return
        self.setCurrentRow(position)
        own, current = self.groups[position].selection, self.document.selection
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.document.select(current - own if own <= current else current | own)
            return
        # Cards overlap: a layer's holds its experts'. So only cards picked together drag together.
        picked = [g for g in self.groups if not g.is_home and g.selection <= current]
        together = len(picked) > 1 and own <= current and not current.slots
        self.document.select(current if together else own)
        if event.button() == Qt.MouseButton.LeftButton:
            origin = event.globalPosition().toPoint()
            self._dragger.arm(self.viewport(), origin, lambda: self.document.select(own))

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.mousePressEvent(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        super().keyPressEvent(event)
        if self.currentRow() >= 0 and event.key() not in (Qt.Key.Key_Control, Qt.Key.Key_Shift):
            self.document.select(self.groups[self.currentRow()].selection)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        show_move_menu(self, self.document, event.globalPos())


class _CardDelegate(QStyledItemDelegate):
    def __init__(self, cards: Cards) -> None:
        super().__init__(cards)
        self._cards = cards

    def _group(self, index: Index) -> Group | None:
        groups = self._cards.groups
        return groups[index.row()] if index.row() < len(groups) else None

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        group, metrics = self._group(index), self._cards.fontMetrics()
        if group is None:
            return QSize()
        width = metrics.horizontalAdvance(f"{group.title}  {format_size(group.nbytes)}")
        width += 2 * _PADDING + 5 + _ICON * (group.pinned or group.is_home)
        return QSize(min(width, self._cards.width() - 14), metrics.height() + 10)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        cards, theme, group = self._cards, self._cards.theme, self._group(index)
        if group is None:
            return
        box = QRectF(option.rect).adjusted(0.5, 0.5, -3.5, -3.5)
        selected = group.selection <= cards.document.selection
        painter.save()
        painter.setFont(cards.font())
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setBrush(blend(cards.colour, theme["surface"], 0.55 if group.is_home else 0.82))
        painter.setPen(QPen(theme["text"] if selected else cards.colour, 1.5 if selected else 1))
        painter.drawRoundedRect(box, 5, 5)
        box.adjust(_PADDING, 0, -_PADDING, 0)
        if group.pinned or group.is_home:
            mark = QRectF(box.x() - 2, box.y(), _ICON - 1, box.height()).toRect()
            theme.icon("pin" if group.pinned else "layers-outline", "text").paint(painter, mark)
            box.adjust(_ICON, 0, 0, 0)
        size, middle = format_size(group.nbytes), Qt.AlignmentFlag.AlignVCenter
        room = box.width() - painter.fontMetrics().horizontalAdvance(f" {size}")
        title = painter.fontMetrics().elidedText(
            group.title, Qt.TextElideMode.ElideRight, int(room)
        )
        painter.setPen(theme["text"])
        painter.drawText(box, middle, title)
        painter.setPen(blend(theme["muted"], theme["text"], 0.3))
        painter.drawText(box, middle | Qt.AlignmentFlag.AlignRight, size)
        painter.restore()
