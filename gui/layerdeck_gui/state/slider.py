"""How the slider moves the plan, and the lowest value that fits."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from PySide6.QtCore import QObject, Signal

from layerdeck.engine.build import Build
from layerdeck.memory.limits import lowest_fitting
from layerdeck.plan.plan import Plan
from layerdeck.tune.fit.balance import can_balance, slide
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
        self.lowest: int | None = None
        document.plan_changed.connect(self._forget_if_outdated)
        document.settled.connect(self._search)

    def plan_maker(self) -> Callable[[int], Plan]:
        """The plan at any slider value. The function is safe on any thread."""
        plan, known, balance = self._document.plan, self._document.known, self.balance
        return lambda value: slide(plan, value, known, balance)

    def set_balance(self, balance: bool) -> None:
        self.balance, self._searched = balance, None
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
        if self._subject() != self._searched:
            self._searched, self.searched, self.lowest = None, False, None
            self._searching.cancel()
            self.mark_changed.emit()

    def _search(self) -> None:
        document = self._document
        if self._searched or not document.confirmed or not document.plan.model.is_moe:
            return
        self._searched = self._subject()
        make, sizer, top = self.plan_maker(), self._setup.sizer, document.plan.model.layer_count

        def search(check: Callable[[], None]) -> int | None:
            def at(value: int) -> Plan:
                check()
                return make(value)

            return lowest_fitting(sizer, at, top)

        self._searching.submit(search, self._found, lambda _: None)

    def _found(self, value: int | None) -> None:
        self.searched, self.lowest = True, value
        self.mark_changed.emit()
