"""The one search for the longest context that has room."""

from collections.abc import Callable
from functools import cache

from layerdeck.memory.figures import Estimate
from layerdeck.plan.edits import change_settings
from layerdeck.plan.plan import Plan

CONTEXT_STEP = 256
# Where each try is a whole search, the answer may fall short by this share.
_TOLERANCE_OF_SEARCHES = 0.02

# It finds the best placement at a plan's settings, or None if no placement will do.
Attempt = Callable[[Plan], Estimate | None]


def longest_context(spare_at: Callable[[int], float], most: int, tolerance: float = 0.0) -> int:
    """The longest, in the engine's steps, at which the spare amount is not negative; or else 0."""
    spare = cache(spare_at)
    if most > 0 and spare(most) >= 0:
        return most
    if most <= CONTEXT_STEP or spare(CONTEXT_STEP) < 0:
        return 0
    low, high = CONTEXT_STEP, most
    interpolates = True
    while high - low > max(CONTEXT_STEP, low * tolerance):
        # Memory is nearly linear in the context, so interpolation mostly lands on the answer.
        share = spare(low) / (spare(low) - spare(high)) if interpolates else 0.5
        span = high - low
        middle = low + max(int(span * share) // CONTEXT_STEP, 1) * CONTEXT_STEP
        low, high = (middle, high) if spare(middle) >= 0 else (low, middle)
        # Where it gained little, a bisection follows, which bounds the number of tries.
        interpolates = not interpolates or high - low <= span // 2
    return low


def at_longest_context(plan: Plan, most: int, attempt: Attempt) -> Estimate | None:
    """What `attempt` finds at the longest context up to `most` at which it finds anything."""

    @cache
    def found(context: int) -> Estimate | None:
        return attempt(change_settings(plan, context=context))

    longest = longest_context(lambda n: 1 if found(n) else -1, most, _TOLERANCE_OF_SEARCHES)
    return found(longest) if longest else None
