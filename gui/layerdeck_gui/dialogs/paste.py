"""The Import dialog: paste a command, a config or a load log, and see how it was read."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QFileDialog, QPlainTextEdit, QWidget

from layerdeck.base.errors import InputError
from layerdeck.base.units import plural
from layerdeck.formats.importing import read_import
from layerdeck.formats.llamacpp.load_log import read_log
from layerdeck.formats.targets.results import Candidate
from layerdeck.hardware.buffers import Buffer
from layerdeck.hardware.machine import Machine
from layerdeck.library.sources import open_model
from layerdeck.model.model import Model
from layerdeck.plan.plan import Plan
from layerdeck.workflows import importing
from layerdeck.workflows.assemble import Assembled, apply_flags, with_endpoints, with_sessions
from layerdeck_gui.common.tasks import Latest
from layerdeck_gui.common.theme import fixed_font
from layerdeck_gui.common.widgets import Button, ElidedLabel, Label, named, row
from layerdeck_gui.dialogs.base import Dialog
from layerdeck_gui.state.document import Document

_TYPING_MS = 250


@dataclass(frozen=True)
class _Job:
    text: str
    choice: int
    model_source: str  # chosen by the user
    connect: bool
    plan: Plan | None
    machine: Callable[[], Machine]


@dataclass(frozen=True)
class _Reading:
    candidates: list[Candidate]
    logged: tuple[Buffer, ...] = ()
    assembled: Assembled | None = None
    problem: str = ""


def _model(job: _Job, candidate: Candidate, remarks: list[str]) -> Model:
    flags = candidate.flags
    if job.model_source or (job.connect and importing.is_remote(flags.model)):
        return open_model(job.model_source or flags.model)
    if model := importing.local_model(flags):
        return model
    sample = importing.similar_sample(flags)
    keeps_open = job.plan and (sample is None or sample.architecture == job.plan.model.architecture)
    model = job.plan.model if job.plan and keeps_open else sample
    if model is None:
        raise InputError(f"{flags.model or 'Its model'} is not on this computer; choose the model.")
    if flags.model:
        remarks.append(f"{flags.model} is not on this computer, so {model.name} stands for it.")
    return model


def _assemble(job: _Job, candidate: Candidate) -> Assembled:
    flags = candidate.flags
    remarks: list[str] = []
    model = _model(job, candidate, remarks)
    machine = with_endpoints(
        job.plan.machine if job.plan else job.machine(), flags.rpc, job.connect, remarks
    )
    machine = importing.with_named_devices(with_sessions(machine, flags.env), flags, remarks)
    result = apply_flags([flags], model, machine)
    return replace(result, remarks=[*result.remarks, *remarks])


def _read(job: _Job) -> _Reading:
    logged = read_log(job.text, job.plan.machine) if job.plan else ()
    candidates: list[Candidate] = []
    try:
        candidates = read_import(job.text)
        if len(candidates) > 1 and not 0 <= job.choice < len(candidates):
            return _Reading(candidates, logged)
        candidate = candidates[job.choice if len(candidates) > 1 else 0]
        return _Reading(candidates, logged, _assemble(job, candidate))
    except InputError as error:
        return _Reading(candidates, logged, problem="" if logged else str(error))


class PasteDialog(Dialog):
    imported = Signal(object)  # an Assembled
    log_read = Signal(object)  # its buffers

    def __init__(
        self, parent: QWidget, document: Document, machine: Callable[[], Machine], text: str = ""
    ) -> None:
        super().__init__(parent, "Import", "Import")
        self._document, self._machine = document, machine
        self._reading, self._model_source = _Reading([]), ""
        self._reader = Latest(document.tasks)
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
        chosen = (self.choice.currentIndex(), self._model_source, self.connect_hosts.isChecked())
        job = _Job(self.text.toPlainText(), *chosen, plan, self._machine)
        work = _read if job.text.strip() else lambda _: _Reading([])
        self._reader.submit(lambda _: work(job), self._show, self.problem.setText)

    def _show(self, reading: _Reading) -> None:
        self._reading, assembled = reading, reading.assembled
        titles = [candidate.title for candidate in reading.candidates]
        if titles != [self.choice.itemText(n) for n in range(self.choice.count())]:
            self.choice.clear()
            self.choice.addItems(titles)
        self.choice.setVisible(len(titles) > 1)
        all_flags = [candidate.flags for candidate in reading.candidates]
        self.connect_hosts.setVisible(any(f.rpc or importing.is_remote(f.model) for f in all_flags))
        self.model.setText(assembled.plan.model.name if assembled else self._model_source)
        lines = (assembled.remarks or ["Nothing needed repair."]) if assembled else []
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
