"""The best placement over the subsets of the devices.

The search for one set of devices is a heuristic, and more devices can lead it astray. But its
result depends on that set alone. So the best result over all subsets can only improve when a
device is added, and it fits whenever that of any subset does.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

from layerdeck.base.cancel import Check, never_cancelled
from layerdeck.base.errors import EngineError, InputError, RefusedError
from layerdeck.fit.bound import Bound
from layerdeck.fit.packing import ROUNDING_SECONDS
from layerdeck.fit.plain import default_split, fitting_slider
from layerdeck.fit.problem import Problem
from layerdeck.fit.ranking import Rank, rank
from layerdeck.fit.rounds import Rounds
from layerdeck.memory.figures import Estimate
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.plan import Plan

# The number of subsets doubles with each device, so beyond this only some are searched.
_MOST_DEVICES_FOR_ALL_SUBSETS = 4

Subset = frozenset[int]
# It finds the best placement at a plan's settings, with at most so many stages at home on the CPU.
Place = Callable[[Plan, int | None], Estimate | None]


def _bare(plan: Plan) -> Plan:
    return replace(plan, pins=plan.hand_pins, split_mode="layer", pipelining=True)


def _subsets(problem: Problem) -> list[Subset]:
    """The sets of devices to search, largest first. Each has the devices that hold a pin."""
    usable = problem.usable_devices()
    required = frozenset(problem.pinned_devices.intersection(usable))
    optional = [device for device in usable if device not in required]
    largest_first = sorted(optional, key=lambda device: -problem.budgets[device])
    found: list[Subset] = []
    for count in range(len(optional), -1, -1):
        if len(optional) <= _MOST_DEVICES_FOR_ALL_SUBSETS:
            found += map(required.union, combinations(optional, count))
        else:
            found += [required.union(optional[:count]), required.union(largest_first[:count])]
    return list(dict.fromkeys(found))


class _SubsetSearch:
    def __init__(
        self, sizer: Sizer, plan: Plan, check: Check, most_cpu_stages: int | None, paging: bool
    ) -> None:
        self._sizer, self._check = sizer, check
        self._plan = _bare(plan)
        self._most_cpu_stages = most_cpu_stages
        self._paging = paging
        self._subsets = _subsets(Problem(self._plan, layer_context=()))
        self._bounds: dict[Subset, float] = {}
        self._found: dict[Rank, Estimate] = {}  # Of two equal plans, the first one stays.

    def best(self) -> Estimate | None:
        """None if no subset could hold the model. With paging there is always a result."""
        everything, *fewer = self._subsets
        refusal = None
        try:
            self._search(everything)
        except (RefusedError, InputError) as error:
            refusal = error  # It may be one device's doing, so the subsets still get their turn.
        for subset in fewer:
            # Some settings need a device that a subset lacks. That rules out only the subset.
            with suppress(EngineError, InputError):
                if self._may_win(subset):
                    self._search(subset)
        if not self._paging and not self._has_fit() and self._could_fit(everything):
            with suppress(EngineError, InputError):
                self._try_slider(self._plan)
        if refusal and not self._has_fit():
            raise refusal
        return self._found[min(self._found)] if self._found else None

    def _has_fit(self) -> bool:
        return any(found.within_budget for found in self._found)

    def _keep(self, estimate: Estimate) -> Rank:
        found = rank(estimate, self._paging)
        self._found.setdefault(found, estimate)
        return found

    def _least_seconds(self, subset: Subset) -> float:
        """A search may leave some of its devices idle, so the bounds of its subsets count too."""
        within = (seconds for other, seconds in self._bounds.items() if other <= subset)
        return min(within, default=0.0)

    def _could_fit(self, subset: Subset) -> bool:
        return self._least_seconds(subset) < math.inf

    def _may_win(self, subset: Subset) -> bool:
        fitting = (found.seconds for found in self._found if found.within_budget)
        return self._least_seconds(subset) < min(fitting, default=math.inf) - ROUNDING_SECONDS

    def _search(self, subset: Subset) -> None:
        self._check()
        rounds = Rounds(self._sizer, self._plan, subset, self._paging)
        if not self._bounds:
            bound = Bound(Problem(self._plan, rounds.layer_context, paging=self._paging))
            self._bounds = {other: bound.seconds(other) for other in self._subsets}
        if not self._could_fit(subset):
            return
        estimate = rounds.best(self._check, self._most_cpu_stages)
        # A subset may have no device that can be a home, and so can't keep to the limit.
        if subset != self._subsets[0] and self._has_too_many_cpu_stages(estimate.plan):
            return
        if not self._keep(estimate).within_budget and not self._paging:
            names = [self._plan.machine.all[device].name for device in sorted(subset)]
            self._try_slider(default_split(self._plan, names))

    def _has_too_many_cpu_stages(self, plan: Plan) -> bool:
        cpu_stages = plan.stage_count - sum(plan.shares)
        return self._most_cpu_stages is not None and cpu_stages > self._most_cpu_stages

    def _try_slider(self, plan: Plan) -> None:
        """What a user would try by hand, in case the search has missed it."""
        if self._has_too_many_cpu_stages(plan):
            return
        if estimate := fitting_slider(self._sizer, plan, self._check):
            self._keep(estimate)


def fitting_placement(
    sizer: Sizer, plan: Plan, check: Check = never_cancelled, most_cpu_stages: int | None = None
) -> Estimate | None:
    """Confirmed figures of the fastest placement that fits, or None if none does."""
    estimate = _SubsetSearch(sizer, plan, check, most_cpu_stages, paging=False).best()
    return estimate if estimate and estimate.has_room else None


def quick_placement(sizer: Sizer, plan: Plan, check: Check) -> Estimate | None:
    """One search, on all devices. It serves for suggestions, which needn't be the best there is."""
    plan = _bare(plan)
    devices = Problem(plan, layer_context=()).usable_devices()
    estimate = Rounds(sizer, plan, devices, paging=False).best(check, most_cpu_stages=None)
    return estimate if estimate.has_room else None


def paging_placement(
    sizer: Sizer, plan: Plan, check: Check = never_cancelled, most_cpu_stages: int | None = None
) -> Estimate:
    """The fastest placement if the host may lack room for its weights. It spares the devices."""
    estimate = _SubsetSearch(sizer, plan, check, most_cpu_stages, paging=True).best()
    assert estimate is not None
    return estimate


def best_placement(
    sizer: Sizer, plan: Plan, check: Check = never_cancelled, most_cpu_stages: int | None = None
) -> Estimate:
    """Confirmed figures of the best placement around the user's pins, at the plan's settings.

    If nothing fits, they are those of the nearest miss. `check` may raise to stop the search.
    Raises RefusedError if the engine would not load the plan or what goes with it.
    """
    fitting = fitting_placement(sizer, plan, check, most_cpu_stages)
    return fitting or paging_placement(sizer, plan, check, most_cpu_stages)
