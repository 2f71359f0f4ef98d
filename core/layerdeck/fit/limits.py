"""How far a plan can be pushed. Estimates propose each answer, and the door checks it."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from layerdeck.base.cancel import Check, never_cancelled
from layerdeck.base.errors import EngineError, InputError
from layerdeck.fit.context import CONTEXT_STEP, longest_context
from layerdeck.fit.paging import device_excess
from layerdeck.memory.figures import Estimate, Figures
from layerdeck.memory.instant import instant_estimate
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.edits import change_settings
from layerdeck.plan.plan import Plan

# It makes the plan at a slider value.
Slide = Callable[[int], Plan]


def propose_slider(sizer: Sizer, at: Slide, top: int) -> int | None:
    """The lowest slider value whose dry run has room.

    Instant estimates choose the values that get a dry run, and they can be a little off. So the
    nearest miss gets one too.
    """

    def has_room(value: int) -> bool:
        estimate = sizer.dry_run(at(value))
        return estimate.has_room and not estimate.refused

    # Without any rule the compute buffers differ, so 0 says nothing about its neighbours.
    if instant_estimate(at(0)).has_room and has_room(0):
        return 0
    known = sizer.dry_run(at(top))
    if known.refused:
        return None

    def candidates(known: Estimate) -> Iterator[int]:
        misses = {}
        for value in range(1, top + 1):
            excess = instant_estimate(at(value), known).excess
            if excess == 0 or value == top:
                yield value
                known = sizer.dry_run(at(value))
            else:
                misses[value] = excess
        if misses:
            yield min(misses, key=misses.__getitem__)

    lowest = next(filter(has_room, candidates(known)), None)
    while lowest is not None and lowest > 1 and has_room(lowest - 1):
        lowest -= 1
    return lowest


def slider_for_devices(
    sizer: Sizer, at: Slide, top: int, check: Check = never_cancelled
) -> Figures:
    """The lowest slider value that leaves room on the devices, whatever the host then lacks.

    If none does, the figures are those of `top`.
    """
    machine = sizer.on_machine_now(at(top)).machine

    def on_machine_now(value: int) -> Plan:
        check()
        return replace(at(value), machine=machine)

    @cache
    def size(value: int) -> Figures:
        check()
        return sizer.size(at(value), check)

    def is_enough(value: int) -> bool:
        return device_excess(size(value)) == 0

    proposed = None
    with suppress(EngineError, InputError):  # The build may load a model that our engine can't.
        proposed = propose_slider(sizer, on_machine_now, top)
    value = top if proposed is None else proposed
    if not is_enough(value):
        low, high = value + 1, top
    elif value > 0 and not size(value).sized_by.is_built_in and is_enough(value - 1):
        low, high = 0, value - 1
    else:
        return size(value)
    # The door disagrees with the estimates, so it is asked about each value of a bisection.
    return size(min(bisect_left(range(top), True, low, high, key=is_enough), top))


def lowest_slider(
    sizer: Sizer, at: Slide, top: int, check: Check = never_cancelled
) -> Figures | None:
    """The figures at the lowest slider value that has room; None if no value has."""
    figures = slider_for_devices(sizer, at, top, check)
    return figures if figures.has_room and not figures.refused else None


@dataclass(frozen=True)
class ContextCurve:
    points: tuple[Estimate, ...]  # by rising context
    longest: Figures | None  # at the longest context that has room


def _least_spare(estimate: Estimate) -> int:
    spare = min(usage.spare for usage in estimate.usage.values() if usage.used)
    return min(spare, -1) if estimate.refused else spare


def context_curve(sizer: Sizer, plan: Plan, check: Check = never_cancelled) -> ContextCurve:
    top = max(plan.model.trained_context, plan.context)
    plan_now = sizer.on_machine_now(plan)

    @cache
    def estimate(context: int) -> Estimate:
        check()
        return sizer.estimate(change_settings(plan_now, context=context))

    @cache
    def size(context: int) -> Figures:
        return sizer.size(change_settings(plan, context=context), check)

    longest = longest_context(lambda context: _least_spare(estimate(context)), top)
    checked, source = size(longest or CONTEXT_STEP), estimate
    if not checked.sized_by.is_built_in or checked.has_room != (longest > 0):
        source = size
        longest = longest_context(lambda context: _least_spare(size(context)), top)
    contexts = {max(n, CONTEXT_STEP) for n in (0, top // 2, top, longest, plan.context)}
    return ContextCurve(tuple(map(source, sorted(contexts))), size(longest) if longest else None)
