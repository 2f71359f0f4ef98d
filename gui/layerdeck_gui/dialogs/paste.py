"""The Import dialog: paste a command, a config or a load log, and see how it was read."""

from dataclasses import replace

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QFileDialog, QPlainTextEdit, QWidget

from layerdeck.base.units import plural
from layerdeck.workflows.assemble import (
    Request,
)
from layerdeck.workflows.importing import is_remote
from layerdeck.workflows.pasting import Reading, read_pasted
from layerdeck_gui.common.tasks import Latest, Tasks
from layerdeck_gui.common.theme import fixed_font
from layerdeck_gui.common.widgets import Button, ElidedLabel, Label, named, row
from layerdeck_gui.dialogs.base import Dialog
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.setup import Setup

_TYPING_MS = 250


class PasteDialog(Dialog):
    imported = Signal(object)  # an Assembled
    log_read = Signal(object)  # its buffers

    def __init__(
        self, parent: QWidget, document: Document, setup: Setup, tasks: Tasks, text: str = ""
    ) -> None:
        super().__init__(parent, "Import", "Import")
        self._document, self._setup = document, setup
        self._reading, self._model_source = Reading([]), ""
        self._reader = Latest(tasks)
        self.text = named(QPlainTextEdit(), "Text to import")
        self.text.setFont(fixed_font())
        self.text.setPlaceholderText(
            "Paste a llama.cpp command or script, a config of any runner, or a load log.\n"
            "Nothing in it is run."
        )
        self.choice = named(QComboBox(), "Which one")
        self.choice.setPlaceholderText("The text holds several. Which one do you mean?")
        self.model = ElidedLabel(tone="muted")
        self.connect_hosts = QCheckBox(
            "Contact the hosts that it names (RPC has no authentication)"
        )
        self.repairs = named(QPlainTextEdit(readOnly=True), "What was repaired")
        self.lay_out(
            (self.text, 3),
            self.choice,
            row(Label("Model"), (self.model, 1), Button("Choose…", self._choose_model)),
            self.connect_hosts,
            (self.repairs, 2),
        )
        self._timer = QTimer(self, singleShot=True, interval=_TYPING_MS)
        self._timer.timeout.connect(self._submit)
        self.text.textChanged.connect(self._text_changed)
        self.choice.activated.connect(self._outdate)
        self.connect_hosts.clicked.connect(self._outdate)
        self.finished.connect(lambda: self._reader.cancel())
        self._show(self._reading)
        self.text.setPlainText(text)
        self.resize(820, 560)

    def _choose_model(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Choose the model", filter="*.gguf")[0]:
            self._model_source = name
            self._outdate()

    def _text_changed(self) -> None:
        self.connect_hosts.setChecked(False)  # consent is for the hosts that the user saw
        self._outdate()

    def _outdate(self) -> None:
        self.confirm.setEnabled(False)
        self._reader.cancel()
        self._timer.start()

    def _submit(self) -> None:
        plan = self._document.plan if self._document.is_open else None
        text, choice, setup = self.text.toPlainText(), self.choice.currentIndex(), self._setup
        request = Request(
            self._model_source,
            build=setup.build,
            connect=self.connect_hosts.isChecked(),
            stand_ins=True,
            open_model=plan.model if plan else None,
        )

        def read(_check: object) -> Reading:
            if not text.strip():
                return Reading([])
            machine = plan.machine if plan else setup.machine()
            return read_pasted(text, choice, replace(request, machine=machine))

        self._reader.submit(read, self._show, self.problem.setText)

    def _show(self, reading: Reading) -> None:
        self._reading, assembled = reading, reading.assembled
        titles = [candidate.title for candidate in reading.candidates]
        if titles != [self.choice.itemText(n) for n in range(self.choice.count())]:
            self.choice.clear()
            self.choice.addItems(titles)
        self.choice.setVisible(len(titles) > 1)
        all_flags = [candidate.flags for candidate in reading.candidates]
        self.connect_hosts.setVisible(any(f.rpc or is_remote(f.model) for f in all_flags))
        self.model.setText(assembled.plan.model.name if assembled else self._model_source)
        lines = reading.remarks or (["Nothing needed repair."] if assembled else [])
        if reading.logged:
            lines = [f"Found {plural(len(reading.logged), 'buffer')} in a load log.", *lines]
        self.repairs.setPlainText("\n".join(f"• {line}" for line in lines))
        self.problem.setText(reading.problem)
        self.confirm.setText("Compare" if reading.logged and not assembled else "Import")
        self.confirm.setEnabled(bool(assembled or reading.logged))

    def apply(self) -> bool:
        if self._reading.assembled:
            self.imported.emit(self._reading.assembled)
        if self._reading.logged:
            self.log_read.emit(self._reading.logged)
        return True
