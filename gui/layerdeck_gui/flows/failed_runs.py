"""Explains a run that ran out of memory, and offers the nearest plan that fits."""

from functools import partial

from PySide6.QtCore import QObject

from layerdeck.base.cancel import Check
from layerdeck.explain.explanation import Explanation
from layerdeck.explain.own_run import RunLog, explain_run
from layerdeck.plan.ownership import with_mark
from layerdeck.plan.plan import Plan
from layerdeck_gui.common.tasks import Latest, Tasks
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.messages import Messages, Offer
from layerdeck_gui.state.running import Running
from layerdeck_gui.state.setup import Setup


class FailedRuns(QObject):
    def __init__(
        self, document: Document, setup: Setup, running: Running, tasks: Tasks, messages: Messages
    ) -> None:
        super().__init__()
        self._document, self._setup, self._running = document, setup, running
        self._messages = messages
        self._explaining = Latest(tasks)
        self._offers: list[Offer] = []
        running.failed.connect(self._explain)
        running.state_changed.connect(self._explaining.cancel)
        document.plan_changed.connect(self._withdraw_offer)

    def _withdraw_offer(self) -> None:
        """Taking it after an edit would undo the edit."""
        if self._messages.current and self._messages.current.offers is self._offers:
            self._messages.clear()

    def _explain(self, plan: Plan, run_log: RunLog) -> None:
        sizer = self._setup.sizer

        def explain(check: Check) -> Explanation | None:
            log = run_log.out_of_memory()
            return explain_run(log, plan, sizer, check) if log else None

        self._explaining.submit(explain, partial(self._show, plan))

    def _show(self, plan: Plan, explanation: Explanation | None) -> None:
        if explanation is None:
            return  # Memory was not the cause, so the run's own error stays on show.
        notes = explanation.all_notes
        self._running.logged.emit("\n".join(f"Layerdeck: {note.text}" for note in notes))
        self._offers = []
        if (nearest := explanation.changed_plan) and self._document.plan == plan:
            # Fit must not undo what the failure has taught, so the placement becomes the user's.
            take = partial(
                self._document.edit, with_mark(nearest, plan, goal=""), "Use the nearest plan"
            )
            self._offers.append(Offer("Use the nearest plan", take))
        cause_and_fix = " ".join(note.text for note in explanation.headline)
        self._messages.say("error", cause_and_fix, self._offers)
