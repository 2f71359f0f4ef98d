"""Finds the longest context at which a plan can be fitted."""

from collections.abc import Callable

from layerdeck.memory.figures import Figures
from layerdeck.plan.edits import change_settings
from layerdeck.plan.plan import Plan

CONTEXT_STEP = 256
# Each try is a whole search, so the bisection stops within one part in this many.
_PRECISION = 50

# It finds the best placement at a plan's settings, or None if no placement will do.
Attempt = Callable[[Plan], Figures | None]


def longest_context(plan: Plan, most: int, attempt: Attempt) -> Figures | None:
    """The figures at the longest context up to `most` that fits, or None if none does."""
    best = None
    low, high = 0, most
    context = most
    while context > low:
        figures = attempt(change_settings(plan, context=context))
        if figures:
            best = figures
            low = context
        else:
            high = context
        if high - low <= low // _PRECISION:
            break
        middle = (low + high) // 2
        context = middle - middle % CONTEXT_STEP
    return best
