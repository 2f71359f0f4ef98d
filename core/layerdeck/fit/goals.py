"""Fit towards a goal. The goal decides which settings may change beside the placement."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, TypeVar

from layerdeck.base.cancel import Check, never_cancelled
from layerdeck.base.errors import InputError
from layerdeck.base.units import format_size
from layerdeck.fit.changes import describe_changes
from layerdeck.fit.context import CONTEXT_STEP, at_longest_context
from layerdeck.fit.paging import fits_with_paging, host_excess, load_mode_pages
from layerdeck.fit.placement import fitting_placement, paging_placement, quick_placement
from layerdeck.fit.ways_out import WayOut, find_ways_out
from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Estimate
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.edits import change_settings
from layerdeck.plan.plan import Plan
from layerdeck.speed.prompt import prompt_seconds

GOALS = {
    "generation": "Fastest generation",
    "prompt": "Fastest prompt processing",
    "context": "Longest context",
}
_MICRO_BATCHES = (512, 1024, 2048, 4096, 8192)
# A larger micro-batch takes room from the weights and so slows generation. It must make prompts
# this many times as fast to be worth that.
_WORTHWHILE_SPEEDUP = 1.05

# Like an Attempt, with a limit on the stages whose home is the CPU.
_Place = Callable[[Plan, int | None], Estimate | None]


# A search gives an Estimate, and `for_build` turns that into Figures at the door.
_Sized = TypeVar("_Sized", bound=Estimate, covariant=True)


@dataclass(frozen=True)
class Fitted(Generic[_Sized]):
    figures: _Sized  # If nothing fits, they are those of the nearest miss.
    changes: tuple[str, ...]
    ways_out: tuple[WayOut, ...] = ()  # Each has a plan that is fitted and confirmed.
    paged: int = 0  # the bytes of weights that will come from disk, where that was allowed
    paging_would_fit: bool = False  # It was not accepted, but would be if paging were allowed.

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


def _fit_for_prompts(plan: Plan, place: _Place) -> Estimate | None:
    """Double the micro-batch for as long as it fits and prompts gain enough."""
    own = plan.settings.micro_batch
    sizes = [size for size in _MICRO_BATCHES if size <= plan.context] or [own]
    best = place(change_settings(plan, micro_batch=sizes[0]), None)
    if best is None:
        return place(plan, None) if own < sizes[0] else None
    for size in sizes[1:]:
        larger = place(change_settings(plan, micro_batch=size), None)
        if larger is None:
            break
        if prompt_seconds(larger.plan) * _WORTHWHILE_SPEEDUP >= prompt_seconds(best.plan):
            break
        best = larger
    return best


def _fit_for_context(plan: Plan, place: _Place) -> Estimate | None:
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


def _fit_for(goal: str, plan: Plan, place: _Place) -> Estimate | None:
    if goal == "context":
        return _fit_for_context(plan, place)
    if goal == "prompt":
        return _fit_for_prompts(plan, place)
    return place(plan, None)


def _least_demanding(goal: str, plan: Plan) -> Plan:
    """The settings with the least need for memory among those that the goal tries."""
    if goal == "context":
        return change_settings(plan, context=CONTEXT_STEP)
    if goal == "prompt":
        return change_settings(plan, micro_batch=min(plan.settings.micro_batch, _MICRO_BATCHES[0]))
    return plan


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
    goal: str = "generation",
    unpin: bool = False,
    check: Check = never_cancelled,
    allow_paging: bool = False,
) -> Fitted[Estimate]:
    """Only the `context` goal changes the context, and only `prompt` the micro-batch.

    With `allow_paging`, mapped weights may exceed host memory if nothing fits otherwise.
    Raises RefusedError if the engine would not load the plan or what goes with it.
    """
    if goal not in GOALS:
        raise InputError(f"The goal is one of {', '.join(GOALS)}, not {goal!r}.")
    start = replace(plan, pins=()) if unpin else plan

    def in_memory(candidate: Plan, most_cpu_stages: int | None) -> Estimate | None:
        return fitting_placement(sizer, candidate, check, most_cpu_stages)

    def with_paging(candidate: Plan, most_cpu_stages: int | None) -> Estimate | None:
        estimate = paging_placement(sizer, candidate, check, most_cpu_stages)
        return estimate if fits_with_paging(estimate) else None

    def accept(estimate: Estimate) -> Fitted[Estimate]:
        changes = tuple(describe_changes(plan, estimate.plan))
        return Fitted(estimate, changes, paged=host_excess(estimate))

    if estimate := _fit_for(goal, start, in_memory):
        return accept(estimate)
    miss = paging_placement(sizer, _least_demanding(goal, start), check)
    if miss.has_room:
        return accept(miss)
    pageable = _pageable(sizer, miss, check)
    if pageable and allow_paging:
        if goal == "generation":
            return accept(pageable)
        unpacked = change_settings(start, repack=pageable.plan.settings.repack)
        return accept(_fit_for(goal, unpacked, with_paging) or pageable)
    ways_out = list(find_ways_out(start, miss, partial(quick_placement, sizer, check=check)))
    if allow_paging and not load_mode_pages(miss.plan):
        mapped = paging_placement(sizer, change_settings(miss.plan, load_mode="mmap"), check)
        if paging := _pageable(sizer, mapped, check):
            ways_out.append(WayOut("Load mode mmap", paging.plan))
    changes = tuple(describe_changes(plan, miss.plan))
    return Fitted(miss, changes, tuple(ways_out), paging_would_fit=pageable is not None)
