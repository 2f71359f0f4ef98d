"""The Metadata tab."""

from PySide6.QtWidgets import QPlainTextEdit, QTreeWidgetItem, QWidget

from layerdeck.model.summary import format_value
from layerdeck_gui.common.theme import fixed_font
from layerdeck_gui.common.widgets import column, named, row, search_box, table
from layerdeck_gui.state.document import Document

_ROWS, _SHOWN, _DETAILED = 2000, 200, 200_000


class MetadataTab(QWidget):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self.search = search_box("Search keys and values")
        self.table = table("Metadata", ("Key", "Value"))
        self.detail = named(QPlainTextEdit(readOnly=True), "The whole value")
        self.detail.setFont(fixed_font())
        self.detail.hide()
        self.setLayout(column(self.search, row((self.table, 3), (self.detail, 2)), margin=4))
        self.search.textChanged.connect(self._fill)
        self.table.currentItemChanged.connect(self._show_detail)
        document.model_changed.connect(self._fill)

    def _fill(self) -> None:
        wanted = self.search.text().lower()
        rows = [
            QTreeWidgetItem([key, format_value(value, _SHOWN)])
            for key, value in list(self._document.plan.model.metadata.items())
            if wanted in f"{key} {format_value(value, _DETAILED if wanted else 1)}".lower()
        ]
        self.table.clear()
        self.table.addTopLevelItems(rows[:_ROWS])

    def _show_detail(self, item: QTreeWidgetItem | None) -> None:
        value = self._document.plan.model.metadata.get(item.text(0), "") if item else ""
        text = value[:_DETAILED] if isinstance(value, str) else format_value(value, _DETAILED)
        self.detail.setPlainText(text)
        self.detail.setVisible(len(text) > 60 or "\n" in text)
