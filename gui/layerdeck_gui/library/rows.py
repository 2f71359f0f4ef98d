"""The library's list: three lines for each model."""

from typing import Any

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QSize, QStringListModel, Qt
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QStyle, QStyledItemDelegate, QStyleOptionViewItem

from layerdeck.base.units import format_count, format_size
from layerdeck.hardware.machine import Machine
from layerdeck.library.local.entries import Entry, Fit
from layerdeck_gui.common.theme import Theme, small_font
from layerdeck_gui.common.widgets import tip

Index = QModelIndex | QPersistentModelIndex
_PAD = 5
_TONES = {Fit.TOO_BIG: "error", Fit.LAYERS_ON_CPU: "warning", Fit.EXPERTS_ON_CPU: "accent"}
FIT_CAVEAT = "The fit is by weights; open the model to add its context."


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
    def __init__(self, rows: Rows, theme: Theme) -> None:
        super().__init__(rows)
        self._rows, self._theme = rows, theme

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        return QSize(100, 3 * option.fontMetrics.height() + 2 * _PAD)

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
                _TONES.get(fit, "good") if fit else "warning",
                right,
            ),
        ):
            painter.setFont(font)
            painter.setPen(theme[tone])
            shown = painter.fontMetrics().elidedText(text, cut, line.width())
            painter.drawText(line, Qt.AlignmentFlag.AlignVCenter, shown)
            line.translate(0, line.height())
        painter.restore()
