"""The Export dialog: a live preview of each format, with Copy and Save."""

from pathlib import Path

from PySide6.QtWidgets import QApplication, QFileDialog, QListWidget, QPlainTextEdit, QWidget

from layerdeck.base.errors import InputError
from layerdeck.base.storage import write_atomically
from layerdeck.formats.dialect import CURRENT
from layerdeck.formats.export import FORMATS
from layerdeck_gui.common.theme import fixed_font
from layerdeck_gui.common.widgets import Button, Label, column, named, row
from layerdeck_gui.dialogs.base import Dialog
from layerdeck_gui.document import Document


class ExportDialog(Dialog):
    def __init__(self, parent: QWidget, document: Document) -> None:
        super().__init__(parent, "Export", "Save…")
        self._document = document
        self.formats = named(QListWidget(), "Format")
        self.formats.addItems([target.title for target in FORMATS.values()])
        self.formats.setFixedWidth(220)
        self.preview = named(QPlainTextEdit(readOnly=True), "Preview")
        self.preview.setFont(fixed_font())
        self.losses = Label(tone="warning", wrap=True)
        self.copy = Button(
            "Copy", lambda: QApplication.clipboard().setText(self.preview.toPlainText())
        )
        self.lay_out(
            (row(self.formats, (column(self.preview, self.losses), 1)), 1), buttons=(self.copy,)
        )
        self.formats.currentRowChanged.connect(self._show)
        self.formats.setCurrentRow(0)
        self.resize(900, 520)

    @property
    def target(self) -> str:
        return list(FORMATS)[self.formats.currentRow()]

    def _show(self) -> None:
        try:
            exported = FORMATS[self.target].write(self._document.plan, CURRENT)
        except InputError as error:
            self.problem.setText(str(error))
            return
        self.preview.setPlainText(exported.text)
        self.losses.setText("\n".join(exported.losses))

    def apply(self) -> bool:
        suggested = f"run{FORMATS[self.target].suffix}"
        name, _ = QFileDialog.getSaveFileName(self, "Save the export", suggested)
        if name:
            write_atomically(Path(name), self.preview.toPlainText())
        return bool(name)
