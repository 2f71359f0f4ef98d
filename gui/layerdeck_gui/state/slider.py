"""How the slider moves the plan, and the lowest value that fits."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import QObject, Signal

from layerdeck.engine.build import Build
from layerdeck.fit.balance import can_balance, slide
from layerdeck.fit.limits import lowest_slider
from layerdeck.memory.figures import Figures
from layerdeck.plan.plan import Plan
from layerdeck_gui.common.tasks import Latest, Tasks
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.setup import Setup


class _Subject(NamedTuple):
    """All that the lowest fitting value depends on."""

    plan: Plan  # without what the slider itself changes
    offloaded_stages: int
    build: Build


class SliderState(QObject):
    mark_changed = Signal()

    def __init__(self, document: Document, setup: Setup, tasks: Tasks) -> None:
        super().__init__()
        self._document, self._setup = document, setup
        self._searching = Latest(tasks)
        self._searched: _Subject | None = None
        self.balance = True  # whether a move re-cuts the layer split
        self.searched = False  # whether `lowest` is known
        self.mark: Figures | None = None  # at the lowest value that has room
        document.plan_changed.connect(self._forget_if_outdated)
        document.settled.connect(self._search)
        document.figures_changed.connect(self._learn_from_open_plan)

    @property
    def lowest(self) -> int | None:
        return self.mark.plan.cpu_experts if self.mark else None

    def plan_maker(self) -> Callable[[int], Plan]:
        """The plan at any slider value. The function is safe on any thread."""
        plan, known, balance = self._document.plan, self._document.known, self.balance
        marked = self.mark.plan if self.mark else None

        def at(value: int) -> Plan:
            # A split that is cut anew could differ from the one that was found to fit.
            if marked and marked.cpu_experts == value:
                return marked
            return slide(plan, value, known, balance)

        return at

    def set_balance(self, balance: bool) -> None:
        self.balance = balance
        self._forget()
        self._search()

    def _subject(self) -> _Subject:
        plan = self._document.plan
        shares = plan.shares
        if self.balance and can_balance(plan):
            # The cut is the slider's too; only which devices have a share is not.
            shares = tuple(min(share, 1) for share in shares)
        bare = replace(plan, cpu_experts=0, pins=plan.hand_pins, shares=shares)
        return _Subject(bare, sum(plan.shares), self._setup.build)

    def _forget_if_outdated(self) -> None:
        self._searching.cancel()
        if self._subject() != self._searched:
            self._forget()

    def _forget(self) -> None:
        self._searched, self.searched, self.mark = None, False, None
        self._searching.cancel()
        self.mark_changed.emit()

    def _learn_from_open_plan(self) -> None:
        """The search can miss a value, or a layer split, with which the user's own plan fits."""
        own = self._document.sized
        if not self.searched or own is None or own.plan.fitted_pins:
            return
        has_room = own.has_room and not own.refused and not own.problem
        if has_room and (self.lowest is None or own.plan.cpu_experts <= self.lowest):
            self.mark = own
            self.mark_changed.emit()

    def _search(self) -> None:
        """Each verdict brings a new search, since files and free memory may have changed."""
        document = self._document
        if not document.confirmed or not document.plan.model.is_moe:
            self._forget()
            return
        self._searched = self._subject()
        top = document.plan.model.layer_count
        search = partial(lowest_slider, self._setup.sizer, self.plan_maker(), top)
        self._searching.submit(search, self._found, lambda _: self._forget())

    def _found(self, figures: Figures | None) -> None:
        self.searched, self.mark = True, figures
        self._learn_from_open_plan()
        self.mark_changed.emit()
