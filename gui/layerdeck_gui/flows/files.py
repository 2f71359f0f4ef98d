"""Opening, saving, and keeping unsaved work."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QFileDialog, QWidget

from layerdeck.base.errors import InputError
from layerdeck.base.files import stamp
from layerdeck.base.json_store import preferences
from layerdeck.hardware.machine import Machine
from layerdeck.library.local.saved_plans import record_plan
from layerdeck.library.sources import is_plan_file, open_model, open_plan
from layerdeck.model import samples
from layerdeck.plan.file import save_plan
from layerdeck.plan.plan import Plan
from layerdeck.plan.remap import with_model
from layerdeck.workflows.autosave import Drafts
from layerdeck.workflows.starting import sample_machine, starting_plan
from layerdeck_gui.common.tasks import Latest
from layerdeck_gui.flows.machines import Machines
from layerdeck_gui.state.document import Document

_RECENT = 10


class _Opened(NamedTuple):
    plan: Plan
    changes: list[str]
    path: Path | None = None
    unsaved: bool = False
    draft: Path | None = None
    stamp: bytes | None = None
    here: Machine | None = None  # this computer, if the plan was made on another


def _not_kept(problem: str) -> str:
    return f"The unsaved plan could not be kept: {problem[:1].lower()}{problem[1:]}"


class Files(QObject):
    saved = Signal()
    recorded = Signal()  # the library has learned of a plan file
    asked = Signal(str, object)  # a warning, and the ways out that it offers

    def __init__(self, window: QWidget, document: Document, machines: Machines) -> None:
        super().__init__(window)
        self._window, self._document, self._machines = window, document, machines
        self._opening, self._keeping = Latest(document.tasks), Latest(document.tasks)
        self.drafts = Drafts()
        self._stamp: bytes | None = None  # of the plan's file, as this window last saw it
        self._given_up: Plan | None = None  # the user has heard that leaving it would lose it
        self._draft_problem = ""
        document.settled.connect(self._keep_draft)

    def _folder(self) -> str:
        return next((str(Path(p).parent) for p in self.recent() if Path(p).is_absolute()), "")

    def recent(self) -> list[str]:
        return preferences.texts("recent")

    def _remember(self, source: str) -> None:
        remember = partial(preferences.remember, "recent", source, _RECENT)
        self._document.tasks.run(remember, on_error=lambda _: None)

    def _record(self, plan: Plan, path: Path) -> None:
        self._document.tasks.run(partial(record_plan, plan, path), on_end=self.recorded.emit)

    def _read(self, source: str) -> _Opened:
        if is_plan_file(source):
            path = Path(source).absolute()
            seen = stamp(path)
            plan, changes = open_plan(path)
            if self.drafts.holds(path):
                return _Opened(plan, changes, unsaved=True, draft=path)
            return _Opened(
                plan, changes, path, stamp=seen, here=self._machines.in_place_of(plan.machine)
            )
        model = open_model(source)
        is_demo = source.startswith(samples.PREFIX) and (model.files or not self._machines.chosen)
        machine = sample_machine(model) if is_demo else self._machines.current()
        return _Opened(starting_plan(model, machine), [])

    def _show(self, opened: _Opened) -> None:
        if not self.may_leave(partial(self._show, opened)):
            return
        self.drafts.begin(opened.draft)
        self._stamp = opened.stamp
        self._document.open(opened.plan, opened.path, opened.unsaved)
        self._document.said.emit("info", " ".join(opened.changes))
        if opened.here:
            text = " ".join((*opened.changes, "This plan was made for another computer's devices."))
            self.asked.emit(
                text, [("Move it to this one", partial(self._machines.use, opened.here))]
            )
        if opened.path:
            self._record(opened.plan, opened.path)
        if not opened.unsaved:
            self._remember(str(opened.path or opened.plan.model.source))

    def open(self, source: str) -> None:
        self._opening.submit(lambda _: self._read(source), self._show)

    def adopt(self, plan: Plan, changes: list[str]) -> None:
        """Show a plan that was made elsewhere and has no file yet."""
        self._show(_Opened(plan, changes, unsaved=True))

    def ask_and_open(self) -> None:
        kinds = "Models and plans (*.gguf *.toml);;All files (*)"
        name, _ = QFileDialog.getOpenFileName(self._window, "Open", self._folder(), kinds)
        if name:
            self.open(name)

    def swap_model(self, source: str) -> None:
        """Keep the plan, and put another quant under it."""
        plan = self._document.plan

        def show(result: tuple[Plan, list[str]]) -> None:
            self._document.edit(result[0], "Change the model")
            self._document.said.emit("info", " ".join(result[1]))

        self._opening.submit(lambda _: with_model(plan, open_model(source)), show)

    def ask_and_swap_model(self) -> None:
        name, _ = QFileDialog.getOpenFileName(
            self._window, "Use another quant", self._folder(), "*.gguf"
        )
        if name:
            self.swap_model(name)

    def save(self, path: Path | None = None) -> None:
        """A path given here is one that the user has agreed to replace."""
        document = self._document
        if not path and document.path and stamp(document.path) not in (None, self._stamp):
            self.asked.emit(
                f"{document.path.name} was changed elsewhere, so it was not replaced.",
                [
                    ("Save as…", self.ask_and_save),
                    ("Replace it", partial(self.save, document.path)),
                ],
            )
            return
        path = path or document.path
        if path is None:
            self.ask_and_save()
            return
        try:
            save_plan(document.plan, path)
        except InputError as error:
            document.said.emit("error", str(error))
            return
        document.path, document.saved, self._stamp = path, document.plan, stamp(path)
        self._remember(str(path))
        self._record(document.plan, path)
        self._keep_draft()
        self.saved.emit()

    def ask_and_save(self) -> None:
        name = Path(self._document.plan.model.path).stem
        suggested = str(self._document.path or Path(self._folder(), f"{name}.toml"))
        chosen, _ = QFileDialog.getSaveFileName(self._window, "Save the plan", suggested, "*.toml")
        if chosen:
            self.save(Path(chosen if is_plan_file(chosen) else f"{chosen}.toml"))

    def _draft_job(self) -> Callable[[], None]:
        return self.drafts.job(self._document.plan if self._document.modified else None)

    def _keep_draft(self) -> None:
        job = self._draft_job()
        self._keeping.submit(lambda _: job(), lambda _: self._report(""), self._report)

    def _report(self, problem: str) -> None:
        """Once for each spell of trouble, not at every edit."""
        if problem and not self._draft_problem:
            self._document.said.emit("warning", _not_kept(problem))
        self._draft_problem = problem

    def may_leave(self, leave: Callable[[], object]) -> bool:
        """Keep the plan before it leaves the window. If that fails, the first try is refused."""
        try:
            self._draft_job()()
        except InputError as error:
            if self._given_up != self._document.plan:
                self._given_up = self._document.plan
                offers = [("Save as…", self.ask_and_save), ("Go on without it", leave)]
                self.asked.emit(_not_kept(str(error)), offers)
                return False
        return True

    def earlier_work(self) -> list[tuple[str, Callable[[], object]]]:
        unsaved = [(f"Unsaved: {draft.title}", str(draft.path)) for draft in self.drafts.found()]
        recent = [(source, source) for source in self.recent()]
        return [(text, partial(self.open, source)) for text, source in (*unsaved, *recent)]
