"""How far a plan can be pushed: the lowest slider value and the longest context that fit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from layerdeck.memory.figures import Figures
from layerdeck.memory.instant import estimate
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.edits import change_settings
from layerdeck.plan.plan import Plan

CONTEXT_STEP = 256


def lowest_fitting(sizer: Sizer, at: Callable[[int], Plan], top: int) -> int | None:
    """The lowest slider value whose plan the engine confirms to fit. `at` makes each plan.

    Instant figures choose the values that get a dry run, and they can be a little off. So the
    nearest miss gets one too.
    """

    def fits(value: int) -> bool:
        figures = sizer.confirm(at(value))
        return figures.fits and not figures.refused

    # Without any rule the compute buffers differ, so 0 says nothing about its neighbours.
    if estimate(at(0)).fits and fits(0):
        return 0
    known = sizer.confirm(at(top))
    if known.refused:
        return None

    def candidates(known: Figures) -> Iterator[int]:
        misses = {}
        for value in range(1, top + 1):
            excess = estimate(at(value), known).excess
            if excess == 0 or value == top:
                yield value
                known = sizer.confirm(at(value))
            else:
                misses[value] = excess
        if misses:
            yield min(misses, key=misses.__getitem__)

    lowest = next(filter(fits, candidates(known)), None)
    while lowest is not None and lowest > 1 and fits(lowest - 1):
        lowest -= 1
    return lowest


@dataclass(frozen=True)
class ContextCurve:
    points: tuple[Figures, ...]  # confirmed, by rising context
    longest: dict[str, int]  # for each device in use; 0 if no context fits

    @property
    def longest_overall(self) -> int:
        return min(self.longest.values())


def largest_context(spare: Callable[[int], float], top: int) -> int:
    """The longest context, in the engine's steps, for which a spare amount is not negative."""
    if spare(top) >= 0:
        return top
    low, high = 1, -(-top // CONTEXT_STEP)
    if high == low or spare(CONTEXT_STEP) < 0:
        return 0
    interpolate = True
    while high - low > 1:
        # Memory is nearly linear in context, so interpolation mostly lands on the answer.
        above, below = spare(low * CONTEXT_STEP), spare(min(high * CONTEXT_STEP, top))
        share = above / (above - below) if interpolate else 0.5
        middle = min(max(low + int((high - low) * share), low + 1), high - 1)
        span = high - low
        low, high = (middle, high) if spare(middle * CONTEXT_STEP) >= 0 else (low, middle)
        interpolate = not interpolate or high - low <= span // 2 or span - (high - low) == 1
    return low * CONTEXT_STEP


def context_curve(
    sizer: Sizer, plan: Plan, check: Callable[[], None] = lambda: None
) -> ContextCurve:
    """`check` is called between dry runs, and may raise to stop them."""
    top = max(plan.model.trained_context, plan.context)
    seen: dict[int, Figures] = {}

    def at(context: int) -> Figures:
        if context not in seen:
            check()
            seen[context] = sizer.confirm(change_settings(plan, context=context))
        return seen[context]

    for context in (CONTEXT_STEP, top // 8, top // 2, top, plan.context):
        at(max(context, CONTEXT_STEP))

    def longest_on(name: str) -> int:
        return largest_context(lambda context: at(context).usage[name].spare, top)

    longest = {name: longest_on(name) for name, usage in at(top).usage.items() if usage.used}
    return ContextCurve(tuple(seen[context] for context in sorted(seen)), longest)
