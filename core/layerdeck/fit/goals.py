"""Fit towards a goal. The goal decides which settings may change beside the placement."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, TypeVar

from layerdeck.base.cancel import Check, never_cancelled
from layerdeck.base.errors import InputError
from layerdeck.base.units import format_size
from layerdeck.fit.changes import describe_changes, describe_choice
from layerdeck.fit.context import CONTEXT_STEP, at_longest_context
from layerdeck.fit.paging import fits_with_paging, host_excess, load_mode_pages
from layerdeck.fit.placement import Place, fitting_placement, paging_placement, quick_placement
from layerdeck.fit.speed_goal import Fastest, fastest
from layerdeck.fit.ways_out import WayOut, find_ways_out
from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Estimate
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.edits import change_settings
from layerdeck.plan.ownership import without_fits_settings
from layerdeck.plan.plan import Plan
from layerdeck.speed import rates

GOALS = {
    "request": "A whole request",
    "generation": "Fastest generation",
    "prompt": "Fastest prompt processing",
    "context": "Longest context",
    "placement": "The placement alone",
}
DEFAULT_GOAL = "request"


# A search gives an Estimate, and `for_build` turns that into Figures at the door.
_Sized = TypeVar("_Sized", bound=Estimate, covariant=True)


@dataclass(frozen=True)
class Fitted(Generic[_Sized]):
    figures: _Sized  # If nothing fits, they are those of the nearest miss.
    changes: tuple[str, ...]
    ways_out: tuple[WayOut, ...] = ()  # Each has a plan that is fitted and confirmed.
    paged: int = 0  # the bytes of weights that will come from disk, where that was allowed
    paging_would_fit: bool = False  # It was not accepted, but would be if paging were allowed.
    in_doubt: Plan | None = None  # a rough plan with a cache, which only a run can judge

    @property
    def accepted(self) -> bool:
        """Whether the plan may be applied and saved. Its verdict says whether it is green."""
        return not self.figures.refused and (self.figures.has_room or self.paged > 0)

    @property
    def paging(self) -> str:
        """A sentence that says what will come from disk, or an empty string."""
        if not self.paged:
            return ""
        return (
            f"{format_size(self.paged)} of the weights don't fit host memory and will be read from "
            "disk as they are needed, which is much slower."
        )

    @property
    def doubt(self) -> str:
        """A sentence on the plan in doubt, or an empty string."""
        if not self.in_doubt:
            return ""
        return (
            "An expert cache would probably be much faster, but with a slow link or even routing "
            "it would be slower, so it was left out."
        )

    @property
    def shortfall(self) -> str:
        """A sentence that says what overflows, or an empty string if the plan is accepted."""
        if self.accepted:
            return ""
        if self.figures.refused:
            return self.figures.problem or "The engine refuses the plan that Fit found."
        parts = []
        for name, usage in self.figures.usage.items():
            if usage.overflows:
                memory = "host memory" if name == CPU else name
                parts.append(f"{memory} is {format_size(-usage.spare)} over")
        return f"Nothing fits: at best, {' and '.join(parts)}."


def _fit_for_context(plan: Plan, place: Place) -> Estimate | None:
    """Experts make room for the cache, but the CPU gets no more stages than at a tiny context."""
    shortest = place(change_settings(plan, context=CONTEXT_STEP), None)
    if shortest is None:
        return None
    most_cpu_stages = shortest.plan.homes.count(CPU)

    def attempt(candidate: Plan) -> Estimate | None:
        return place(candidate, most_cpu_stages)

    useful_context = plan.model.trained_context
    if not plan.settings.unified:
        useful_context *= plan.settings.slots  # The server divides the context among its slots.
    return at_longest_context(plan, max(useful_context, plan.context), attempt) or shortest


def _fit_for(goal: str, sizer: Sizer, plan: Plan, place: Place, check: Check) -> Fastest:
    if goal == "context":
        return Fastest(_fit_for_context(plan, place))
    if goal == "placement":
        return Fastest(place(plan, None))
    return fastest(sizer, plan, rates.GOALS[goal], place, check)


def _least_demanding(goal: str, plan: Plan) -> Plan:
    """The settings with the least need for memory among those that the goal tries."""
    return change_settings(plan, context=CONTEXT_STEP) if goal == "context" else plan


def _pageable(sizer: Sizer, miss: Estimate, check: Check) -> Estimate | None:
    """The nearest miss if paging makes up for it, or else the same without repacked weights."""
    if fits_with_paging(miss):
        return miss
    repacked = any(b.device == CPU and b.weights > 0 and not b.mapped for b in miss.buffers)
    if not (repacked and miss.plan.settings.repack and load_mode_pages(miss.plan)):
        return None
    unpacked = paging_placement(sizer, change_settings(miss.plan, repack=False), check)
    return unpacked if fits_with_paging(unpacked) else None


def fit(
    sizer: Sizer,
    plan: Plan,
    goal: str = "placement",
    unpin: bool = False,
    check: Check = never_cancelled,
    allow_paging: bool = False,
) -> Fitted[Estimate]:
    """Only the `context` goal changes the context. The goals of speed also move the levers.

    With `allow_paging`, mapped weights may exceed host memory if nothing fits otherwise.
    Raises RefusedError if the engine would not load the plan or what goes with it.
    """
    if goal not in GOALS:
        raise InputError(f"The goal is one of {', '.join(GOALS)}, not {goal!r}.")
    start = replace(plan, pins=()) if unpin else plan
    if goal != "placement":
        start = without_fits_settings(start)

    def in_memory(candidate: Plan, most_cpu_stages: int | None) -> Estimate | None:
        return fitting_placement(sizer, candidate, check, most_cpu_stages)

    def with_paging(candidate: Plan, most_cpu_stages: int | None) -> Estimate | None:
        estimate = paging_placement(sizer, candidate, check, most_cpu_stages)
        return estimate if fits_with_paging(estimate) else None

    def accept(estimate: Estimate, in_doubt: Plan | None = None) -> Fitted[Estimate]:
        changes = (*describe_choice(start, estimate.plan), *describe_changes(plan, estimate.plan))
        return Fitted(estimate, changes, paged=host_excess(estimate), in_doubt=in_doubt)

    estimate, in_doubt = _fit_for(goal, sizer, start, in_memory, check)
    if estimate:
        return accept(estimate, in_doubt)
    miss = paging_placement(sizer, _least_demanding(goal, start), check)
    if miss.has_room:
        return accept(miss)
    pageable = _pageable(sizer, miss, check)
    if pageable and allow_paging:
        if goal == "placement":
            return accept(pageable)
        unpacked = change_settings(start, repack=pageable.plan.settings.repack)
        return accept(_fit_for(goal, sizer, unpacked, with_paging, check).estimate or pageable)
    ways_out = list(find_ways_out(start, miss, partial(quick_placement, sizer, check=check)))
    if allow_paging and not load_mode_pages(miss.plan):
        mapped = paging_placement(sizer, change_settings(miss.plan, load_mode="mmap"), check)
        if paging := _pageable(sizer, mapped, check):
            ways_out.append(WayOut("Load mode mmap", paging.plan))
    changes = tuple(describe_changes(plan, miss.plan))
    return Fitted(miss, changes, tuple(ways_out), paging_would_fit=pageable is not None)
