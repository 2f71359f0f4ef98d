"""The Fit button: one search in the background, one undo step, and what it changed."""

from functools import partial

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QMenu

from layerdeck.fit.advice import Suggestion, recommend
from layerdeck.fit.for_build import fit_for_build
from layerdeck.fit.goals import GOALS, Fitted
from layerdeck.memory.figures import Figures, Verdict
from layerdeck.memory.verdict import verdict_sentence
from layerdeck.plan.plan import Plan
from layerdeck_gui.common.tasks import Latest, Tasks
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.messages import Message, Messages, Offer
from layerdeck_gui.state.setup import Setup


class Fitting(QObject):
    busy_changed = Signal(bool)

    def __init__(self, document: Document, setup: Setup, tasks: Tasks, messages: Messages) -> None:
        super().__init__()
        self._document, self._setup, self._messages = document, setup, messages
        self._offers: list[Offer] = []
        self._searching = Latest(tasks)
        document.plan_changed.connect(self._abandon)

    def fill_menu(self, menu: QMenu) -> None:
        for goal, title in GOALS.items():
            menu.addAction(f"Fit for {title.lower()}", partial(self.fit, goal))
        menu.addSeparator()
        menu.addAction("Release the pins, then fit", partial(self.fit, unpin=True))

    def _abandon(self) -> None:
        """A result for a plan that the user has since changed would undo their edit."""
        self._searching.cancel()
        if self._messages.current and self._messages.current.offers is self._offers:
            self._messages.clear()
        self.busy_changed.emit(False)

    def fit(
        self, goal: str = "generation", unpin: bool = False, allow_paging: bool = False
    ) -> None:
        sizer, plan = self._setup.sizer, self._document.plan
        search = partial(fit_for_build, sizer, plan, goal, unpin, allow_paging=allow_paging)
        self._messages.clear()
        self.busy_changed.emit(True)
        self._searching.submit(search, partial(self._show, goal, unpin), self._fail)

    def _fail(self, message: str) -> None:
        self.busy_changed.emit(False)
        self._messages.say("error", f"Fit stopped. {message}")

    def _apply(self, plan: Plan) -> None:
        self._document.edit(plan, "Fit")

    def _suggest(self, of_fit: Message | None, suggestion: Suggestion | None) -> None:
        """It follows what Fit has said, unless something else has been said since."""
        if of_fit and self._messages.current in (of_fit, None) and suggestion and suggestion.plan:
            take = partial(self._document.edit, suggestion.plan, "Use the recommended settings")
            self._offers = [Offer("Use these settings", take)]
            self._messages.say(of_fit.level, f"{of_fit.text} {suggestion.text}", self._offers)

    def _show(self, goal: str, unpin: bool, fitted: Fitted[Figures]) -> None:
        self.busy_changed.emit(False)
        if fitted.paged:
            self._apply(fitted.figures.plan)
            self._messages.say("warning", " ".join((*fitted.changes, fitted.paging)))
            return
        if fitted.accepted:
            self._apply(fitted.figures.plan)
            # The header gives the verdict, and keeps it up to date. A banner would go stale.
            text = " ".join(fitted.changes) or "This placement is the best already."
            if fitted.figures.verdict is Verdict.FITS:
                self._messages.say("info", text)
            else:
                self._messages.say("warning", f"{text} {verdict_sentence(fitted.figures)}")
            if goal != "context":
                ask = partial(recommend, self._setup.sizer, fitted.figures.plan)
                self._searching.submit(
                    ask, partial(self._suggest, self._messages.current), lambda _: None
                )
            return
        offers = self._offers = [
            Offer(label, partial(self._apply, plan)) for label, plan in fitted.ways_out
        ]
        if self._document.plan.hand_pins:
            offers.append(Offer("Release the pins", partial(self.fit, unpin=True)))
        if fitted.paging_would_fit:
            offers.append(Offer("Read the rest from disk", partial(self.fit, goal, unpin, True)))
        advice = "These would have room:" if fitted.figures.unsized else "These would fit:"
        if not fitted.ways_out:
            advice = "Try a smaller quant, or more memory."
        self._messages.say("error", f"{fitted.shortfall} {advice}", offers)
