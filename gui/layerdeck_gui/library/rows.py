"""The library's list: three lines for each model, and under them one for each of its plans."""

from collections.abc import Callable
from typing import Any

from PySide6.QtCore import (
    QAbstractItemModel,
    QEvent,
    QModelIndex,
    QPersistentModelIndex,
    QSize,
    QStringListModel,
    Qt,
)
from PySide6.QtGui import QMouseEvent, QPainter
from PySide6.QtWidgets import QStyle, QStyledItemDelegate, QStyleOptionViewItem

from layerdeck.base.units import format_count, format_size
from layerdeck.hardware.machine import Machine
from layerdeck.library.local.entries import Entry, Fit
from layerdeck_gui.common.theme import Theme, small_font
from layerdeck_gui.common.widgets import tip

Index = QModelIndex | QPersistentModelIndex
_PAD = 5
_MODEL_LINES, _PLANS_SHOWN = 3, 6  # The context menu has every plan.
_TONES = {Fit.TOO_BIG: "error", Fit.LAYERS_ON_CPU: "warning", Fit.EXPERTS_ON_CPU: "accent"}
FIT_CAVEAT = "This is by weights alone. Open the model to see whether it fits."


def _figures(entry: Entry) -> str:
    facts = entry.facts
    active = f"-A{format_count(facts.active_parameters)}" if facts.expert_weights else ""
    parameters = format_count(facts.parameters) + active if facts.parameters else ""
    parts = (facts.quant, format_size(entry.nbytes), parameters)
    return " · ".join(filter(None, parts))


class Rows(QStringListModel):
    """Qt counts the rows itself: asking Python for each would wait on a running scan each time."""

    def __init__(self) -> None:
        super().__init__()
        self.entries: list[Entry] = []
        self.machine: Machine | None = None

    def show(self, entries: list[Entry]) -> None:
        self.setStringList([])
        self.entries = entries
        self.setStringList([entry.name for entry in entries])

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        entry = self.entries[index.row()]
        if role == Qt.ItemDataRole.DisplayRole:
            return f"{entry.name}, {_figures(entry)}, {entry.status(self.machine)}"
        if role == Qt.ItemDataRole.ToolTipRole:
            return tip(f"{entry.name}\n{entry.path}\n{entry.facts.problem or FIT_CAVEAT}")
        return None


class RowPainter(QStyledItemDelegate):
    def __init__(self, rows: Rows, theme: Theme, open_source: Callable[[str], object]) -> None:
        super().__init__(rows)
        self._rows, self._theme, self._open_source = rows, theme, open_source

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        lines = _MODEL_LINES + len(self._rows.entries[index.row()].plans[:_PLANS_SHOWN])
        return QSize(100, lines * option.fontMetrics.height() + 2 * _PAD)

    def editorEvent(
        self, event: QEvent, model: QAbstractItemModel, option: QStyleOptionViewItem, index: Index
    ) -> bool:
        """A click on a plan's line opens that plan."""
        if not isinstance(event, QMouseEvent) or event.button() != Qt.MouseButton.LeftButton:
            return False
        line = (
            event.position().toPoint().y() - option.rect.top() - _PAD
        ) // option.fontMetrics.height()
        plans = self._rows.entries[index.row()].plans[:_PLANS_SHOWN]
        if not 0 <= line - _MODEL_LINES < len(plans):
            return False
        if event.type() == QEvent.Type.MouseButtonRelease:
            self._open_source(str(plans[line - _MODEL_LINES]))
        return True

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        entry, theme, machine = self._rows.entries[index.row()], self._theme, self._rows.machine
        painter.save()
        if option.state & QStyle.StateFlag.State_Selected:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(theme["selection"])
            painter.drawRoundedRect(option.rect, 6, 6)
        fit = entry.fit(machine)
        line = option.rect.adjusted(_PAD, _PAD, -_PAD, 0)
        line.setHeight(option.fontMetrics.height())
        middle, right = Qt.TextElideMode.ElideMiddle, Qt.TextElideMode.ElideRight
        for text, font, tone, cut in (
            (" ".join(entry.name.splitlines()), option.font, "text", middle),
            (_figures(entry), small_font(), "muted", right),
            (
                entry.status(machine),
                small_font(),
                _TONES.get(fit, "muted") if fit else "warning",
                right,
            ),
            *(
                (f"  ↳ {plan.stem}", option.font, "accent", middle)
                for plan in entry.plans[:_PLANS_SHOWN]
            ),
        ):
            painter.setFont(font)
            painter.setPen(theme[tone])
            shown = painter.fontMetrics().elidedText(text, cut, line.width())
            painter.drawText(line, Qt.AlignmentFlag.AlignVCenter, shown)
            line.translate(0, line.height())
        painter.restore()
