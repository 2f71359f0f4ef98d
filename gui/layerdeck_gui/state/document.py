"""The open plan. Every edit comes through here, and every panel listens here."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, QTimer, Signal

from layerdeck.base.errors import InputError
from layerdeck.hardware.machine import Machine
from layerdeck.memory.figures import Certainty, Figures
from layerdeck.memory.instant import estimate
from layerdeck.memory.last_word import settle
from layerdeck.plan import edits
from layerdeck.plan.groups import Selection
from layerdeck.plan.plan import Plan
from layerdeck.plan.remap import with_machine
from layerdeck.plan.undo import History
from layerdeck_gui.common.tasks import Latest, Tasks
from layerdeck_gui.state.messages import Messages
from layerdeck_gui.state.setup import Setup

_PAUSE_MS, _SETTLE_MS = 40, 150


class Document(QObject):
    opened = Signal()
    model_changed = Signal()
    plan_changed = Signal()
    # It follows `plan_changed` once edits pause, for the details that would not fit in a frame.
    paused = Signal()
    figures_changed = Signal()
    settled = Signal()  # the plan is confirmed and has stood still for a moment
    selection_changed = Signal()

    def __init__(self, setup: Setup, tasks: Tasks, messages: Messages) -> None:
        super().__init__()
        self._setup, self._messages = setup, messages
        self.history: History | None = None
        self.selection = Selection()
        self.path: Path | None = None
        self.saved: Plan | None = None
        self.known: Figures | None = None  # the last that the engine confirmed
        self.figures: Figures
        self._waiting = False
        self._confirming = Latest(tasks)
        self._asking_build = Latest(tasks)
        self._settle = QTimer(self, singleShot=True, interval=_SETTLE_MS)
        self._pause = QTimer(self, singleShot=True, interval=_PAUSE_MS)
        self._pause.timeout.connect(self.paused)
        self._settle.timeout.connect(self._stood_still)
        setup.build_changed.connect(self._size_again)

    @property
    def is_open(self) -> bool:
        return self.history is not None

    @property
    def plan(self) -> Plan:
        assert self.history
        return self.history.plan

    @property
    def modified(self) -> bool:
        return self.is_open and self.plan != self.saved

    @property
    def confirmed(self) -> bool:
        return self.is_open and self.figures.certainty is Certainty.CONFIRMED

    @property
    def is_waiting(self) -> bool:
        """Whether better figures are on their way, so that those on show must not be green."""
        return self._waiting

    @property
    def is_pause_awaited(self) -> bool:
        """Whether `paused` is about to come, so that a detail may leave its update until then."""
        return self._pause.isActive()

    def open(self, plan: Plan, path: Path | None = None, unsaved: bool = False) -> None:
        self.history, self.path, self.saved = History(plan), path, None if unsaved else plan
        self.known = None
        self._refresh(new_model=True)
        self.opened.emit()

    def edit(self, plan: Plan, label: str, gesture: object = None) -> None:
        """Edits with the same gesture, one after another, are one undo step."""
        model = self.plan.model
        if self.history and self.history.apply(plan, label, gesture):
            self._refresh(new_model=plan.model != model)

    def attempt(self, change: Callable[[Plan], Plan], label: str) -> bool:
        """Make an edit that may be refused, and tell the user if it is."""
        try:
            self.edit(change(self.plan), label)
        except InputError as error:
            self._messages.error(str(error))
            return False
        return True

    def change_settings(self, label: str, **changes: Any) -> bool:
        return self.attempt(lambda plan: edits.change_settings(plan, **changes), label)

    def move(self, selection: Selection, device: str) -> None:
        try:
            moved = edits.move(self.plan, selection, device)
        except InputError as error:
            self._messages.error(str(error))
            return
        # The selection goes first, so that the panels work out one new picture and not two.
        had_selection, self.selection = bool(self.selection), Selection()
        self.edit(moved.plan, moved.label)
        if had_selection:
            self.selection_changed.emit()
        self._messages.say("info", moved.remark)

    def set_machine(self, machine: Machine, label: str) -> None:
        plan, changes = with_machine(self.plan, machine)
        self.edit(plan, label)
        self._messages.say("info", " ".join(changes))

    def step(self, forward: bool) -> None:
        if self.history:
            model = self.plan.model
            (self.history.redo if forward else self.history.undo)()
            self._refresh(new_model=self.plan.model != model)
            self._messages.clear()

    def select(self, selection: Selection) -> None:
        if selection != self.selection:
            self.selection = selection
            self.selection_changed.emit()

    def _size_again(self) -> None:
        if self.is_open:
            self._refresh(new_model=False)

    def preview(self, plan: Plan) -> Figures:
        return self._setup.sizer.remembered(plan) or estimate(plan, self.known)

    def _refresh(self, new_model: bool) -> None:
        plan, known, sizer = self.plan, self.known, self._setup.sizer
        self.figures = self.preview(plan)
        self._waiting = True
        self._settle.stop()
        self._asking_build.cancel()
        if new_model:
            self.selection = Selection()
            self.model_changed.emit()
        self.plan_changed.emit()
        self._pause.start()
        if new_model:
            self.catch_up()
        if self.confirmed:
            self._confirming.cancel()
            self._arrived(self.figures)
        else:
            self.figures_changed.emit()
            self._confirming.submit(lambda _: sizer.best_effort(plan, known), self._arrived)

    def catch_up(self) -> None:
        """Bring the details up to date now."""
        if self._pause.isActive():
            self._pause.stop()
            self.paused.emit()

    def _arrived(self, figures: Figures) -> None:
        self.figures = replace(figures, plan=self.plan)
        self._waiting = not figures.build.is_built_in
        if self.confirmed:
            self.known = figures
        self.figures_changed.emit()
        self._settle.start()

    def _stood_still(self) -> None:
        """The user's build takes seconds to answer, so it is asked only about a plan at rest."""
        if self._waiting:
            self._asking_build.submit(partial(settle, self.figures), self._build_answered)
        self.settled.emit()

    def _build_answered(self, figures: Figures) -> None:
        self.figures, self._waiting = figures, False
        self.figures_changed.emit()

    def close(self) -> None:
        self._asking_build.cancel()
        self._settle.stop()
        self._pause.stop()
