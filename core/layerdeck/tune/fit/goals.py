"""Fit towards a goal. The goal decides which settings may change beside the placement."""

from dataclasses import dataclass, replace

from layerdeck.base.errors import InputError
from layerdeck.base.units import format_size
from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Figures
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.edits import change_settings
from layerdeck.plan.plan import Plan
from layerdeck.tune.fit.changes import describe_changes
from layerdeck.tune.fit.context import CONTEXT_STEP, Attempt, longest_context
from layerdeck.tune.fit.placement import Check, best_placement
from layerdeck.tune.fit.ways_out import WayOut, find_ways_out
from layerdeck.tune.speed.estimate import prompt_seconds

GOALS = {
    "generation": "Fastest generation",
    "prompt": "Fastest prompt processing",
    "context": "Longest context",
}
_MICRO_BATCHES = (512, 1024, 2048, 4096, 8192)
# A larger micro-batch takes room from the weights and so slows generation. It must make prompts
# this many times as fast to be worth that.
_WORTHWHILE_SPEEDUP = 1.05


@dataclass(frozen=True)
class Fitted:
    figures: Figures  # They are confirmed. If nothing fits, they are those of the nearest miss.
    changes: tuple[str, ...]
    ways_out: tuple[WayOut, ...] = ()  # Each has a plan that is fitted and confirmed.

    @property
    def shortfall(self) -> str:
        """A sentence that says what overflows, or an empty string if the plan fits."""
        parts = []
        for name, usage in self.figures.usage.items():
            if usage.overflows:
                memory = "host memory" if name == CPU else name
                parts.append(f"{memory} is {format_size(-usage.spare)} over")
        return f"Nothing fits: at best, {' and '.join(parts)}." if parts else ""


def _fit_for_prompts(plan: Plan, attempt: Attempt) -> Figures:
    """Double the micro-batch for as long as it fits and prompts gain enough."""
    sizes = [size for size in _MICRO_BATCHES if size <= plan.context] or [plan.settings.micro_batch]
    best = attempt(change_settings(plan, micro_batch=sizes[0]))
    for size in sizes[1:]:
        larger = attempt(change_settings(plan, micro_batch=size))
        if not larger.fits:
            break
        if prompt_seconds(larger.plan) * _WORTHWHILE_SPEEDUP >= prompt_seconds(best.plan):
            break
        best = larger
    return best


def _fit_for_context(sizer: Sizer, plan: Plan, check: Check) -> Figures:
    """Experts make room for the cache, but the CPU gets no more stages than at a tiny context."""
    shortest = best_placement(sizer, change_settings(plan, context=CONTEXT_STEP), check)
    most_cpu_stages = shortest.plan.homes.count(CPU)

    def attempt(candidate: Plan) -> Figures:
        return best_placement(sizer, candidate, check, most_cpu_stages)

    useful_context = plan.model.trained_context
    if not plan.settings.unified:
        useful_context *= plan.settings.slots  # The server divides the context among its slots.
    return longest_context(plan, max(useful_context, plan.context), attempt) or shortest


def fit(
    sizer: Sizer,
    plan: Plan,
    goal: str = "generation",
    unpin: bool = False,
    check: Check = lambda: None,
) -> Fitted:
    """Only the `context` goal changes the context, and only `prompt` the micro-batch."""
    if goal not in GOALS:
        raise InputError(f"The goal is one of {', '.join(GOALS)}, not {goal!r}.")
    start = replace(plan, pins=()) if unpin else plan

    def attempt(candidate: Plan) -> Figures:
        return best_placement(sizer, candidate, check)

    if goal == "context":
        figures = _fit_for_context(sizer, start, check)
    elif goal == "prompt":
        figures = _fit_for_prompts(start, attempt)
    else:
        figures = attempt(start)
    ways_out = () if figures.fits else tuple(find_ways_out(start, figures, attempt))
    return Fitted(figures, tuple(describe_changes(plan, figures.plan)), ways_out)
