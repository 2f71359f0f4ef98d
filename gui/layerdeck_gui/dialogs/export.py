"""The Export dialog: a live preview of each format, with Copy and Save."""

from functools import partial
from pathlib import Path

from PySide6.QtWidgets import (
    QApplication,
    QComboBox,
    QFileDialog,
    QListWidget,
    QPlainTextEdit,
    QWidget,
)

from layerdeck.base.errors import InputError
from layerdeck.engine import PINNED_VERSION
from layerdeck.engine.builds.programs import known_servers, read_dialect, remember_server
from layerdeck.formats.llamacpp.dialect import CURRENT, Dialect
from layerdeck.formats.targets.registry import FORMATS, export_for_file, save_export
from layerdeck.formats.targets.results import Exported
from layerdeck.workflows.sharing import for_sharing
from layerdeck_gui.common.tasks import Latest
from layerdeck_gui.common.theme import fixed_font
from layerdeck_gui.common.widgets import Button, Label, column, named, row
from layerdeck_gui.dialogs.base import Dialog
from layerdeck_gui.state.document import Document

_LOSSES_SHOWN = 6


class ExportDialog(Dialog):
    def __init__(self, parent: QWidget, document: Document, server: str | None = None) -> None:
        super().__init__(parent, "Export", "Save…")
        self._document = document
        self._dialect = CURRENT
        self._asking = Latest(document.tasks)
        self._exported = Exported("")
        self._pending: Path | None = None  # a file whose merged text the user is looking over
        self.cancel.setText("Close")
        self.formats = named(QListWidget(), "Format")
        self.formats.addItems([target.title for target in FORMATS.values()])
        self.formats.setSpacing(3)
        self.formats.setFixedWidth(220)
        self.build = named(QComboBox(), "llama.cpp build")
        self.build.addItem(f"Current llama.cpp (as in llama-cpp-python {PINNED_VERSION})", "")
        for path in known_servers():
            self.build.addItem(path, path)
        self.preview = named(QPlainTextEdit(readOnly=True), "Preview")
        self.preview.setFont(fixed_font())
        self.losses = Label(tone="warning", wrap=True)
        self.copy = Button("Copy", lambda: self._copy(self._exported.text))
        self.share = Button(
            "Copy for sharing", self._share, hint="Without keys or home paths, with a memory table"
        )
        builds = row(
            Label("Flags for"), (self.build, 1), Button("Other build…", self._choose_build)
        )
        right = column(builds, (self.preview, 1), self.losses)
        self.lay_out(
            (row(self.formats, (right, 1), spacing=10), 1), buttons=(self.copy, self.share)
        )
        self.formats.currentRowChanged.connect(self._show)
        self.build.currentIndexChanged.connect(self._read_build)
        self.finished.connect(lambda: self._asking.cancel())
        self.formats.setCurrentRow(0)
        self.build.setCurrentIndex(max(self.build.findData(server), 0))
        self.resize(940, 540)

    @property
    def target(self) -> str:
        return list(FORMATS)[self.formats.currentRow()]

    def _choose_build(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Choose your llama-server")[0]:
            self._asking.submit(lambda _: remember_server(name), self._add_build, self._refuse)

    def _add_build(self, path: str) -> None:
        if self.build.findData(path) < 0:
            self.build.addItem(path, path)
        self.build.setCurrentIndex(self.build.findData(path))

    def _read_build(self) -> None:
        path = self.build.currentData()
        self._asking.submit(
            lambda _: read_dialect(path) if path else CURRENT, self._use, self._refuse
        )

    def _use(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._show()

    def _refuse(self, message: str) -> None:
        self._present(Exported(""))
        self.problem.say(message, "error")

    def _present(self, exported: Exported) -> None:
        self._exported = exported
        self.preview.setPlainText(exported.text)
        self.problem.setText("")
        more = len(exported.losses) - _LOSSES_SHOWN
        lines = [*exported.losses[:_LOSSES_SHOWN], *[f"…and {more} more."] * (more > 0)]
        if obstacle := self._document.plan.model.obstacle:
            lines.insert(0, obstacle)
        self.losses.setText("\n".join(f"• {line}" for line in lines))
        for button in (self.copy, self.share, self.confirm):
            button.setEnabled(bool(exported.text))
        self.confirm.setText("Save anyway" if self._pending else "Save…")

    def _show(self) -> None:
        self._pending = None
        try:
            self._present(FORMATS[self.target].write(self._document.plan, self._dialect))
        except InputError as error:
            self._refuse(str(error))

    def _copy(self, text: str) -> None:
        QApplication.clipboard().setText(text)
        self.problem.say("Copied.", "good")

    def _share(self) -> None:
        self._copy(for_sharing(self._document.figures, self.target, self._dialect))

    def ask_for_file(self) -> str:
        chosen = FORMATS[self.target]
        ask = partial(QFileDialog.getSaveFileName, self, "Save the export", chosen.file_name)
        # A config is added to, so "replace it?" would be the wrong question.
        return (ask(options=QFileDialog.Option.DontConfirmOverwrite) if chosen.merge else ask())[0]

    def apply(self) -> bool:
        name = self._pending or self.ask_for_file()
        if not name:
            return False
        path = Path(name)
        exported = export_for_file(self._document.plan, self.target, self._dialect, path)
        if not set(exported.losses) <= set(self._exported.losses):
            self._pending = path
            self._present(exported)
            return False
        backup = save_export(exported, self.target, path)
        kept = f" The file as it was is in {backup.name}." if backup else ""
        self._document.said.emit("good", f"Saved {path}.{kept}")
        return True
