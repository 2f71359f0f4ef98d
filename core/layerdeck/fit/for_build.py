"""Fit for the build that will run the plan, which has the last word on whether it fits."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from layerdeck.base.cancel import Check, never_cancelled
from layerdeck.base.errors import EngineError, InputError
from layerdeck.base.units import MIB
from layerdeck.fit.balance import slide
from layerdeck.fit.changes import describe_changes
from layerdeck.fit.goals import GOALS, Fitted, fit
from layerdeck.fit.paging import fits_with_paging, host_excess, load_mode_pages
from layerdeck.fit.ways_out import WayOut
from layerdeck.hardware.machine import CPU, Machine
from layerdeck.memory.figures import Certainty, Figures
from layerdeck.memory.last_word import settle
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.plan import Plan
from layerdeck.speed.estimate import token_time
from layerdeck.speed.prompt import prompt_seconds

_MOST_ROUNDS = 6
# In these first rounds a correction may also fall. After them it only rises, so that the search
# can't go back and forth between two plans.
_ROUNDS_WITH_FALLING_CORRECTIONS = 2
_SLIDER_ONLY = "The built-in engine can't load this model, so only the slider was searched."

Size = Callable[[Plan], Figures]


def _shortfalls(figures: Figures, allow_paging: bool) -> dict[str, int]:
    """The bytes that each overflowing device lacks."""
    pages = allow_paging and load_mode_pages(figures.plan)
    lacking = {}
    for name, usage in figures.usage.items():
        pageable = usage.mapped if pages and name == CPU else 0
        if usage.overflows and -usage.spare > pageable:
            lacking[name] = -usage.spare - pageable
    return lacking


def _smaller(machine: Machine, corrections: Mapping[str, int]) -> Machine:
    for name, nbytes in corrections.items():
        device = machine[name]
        capacity = max(device.capacity - nbytes, 0)
        machine = machine.with_device(replace(device, capacity=capacity, headroom=device.reserve))
    return machine


def _rank(figures: Figures, goal: str, allow_paging: bool) -> tuple[bool, int, float, float]:
    """Less is better: first what fits, then what serves the goal."""
    plan = figures.plan
    for_goal = 0.0
    if goal == "context":
        for_goal = -plan.context
    elif goal == "prompt":
        for_goal = prompt_seconds(plan)
    lacking = sum(_shortfalls(figures, allow_paging).values())
    is_doubtful = figures.refused or figures.sized_by != figures.build
    return is_doubtful, lacking, for_goal, token_time(plan, figures.layer_context).total


def _with_figures(fitted: Fitted, figures: Figures, allow_paging: bool) -> Fitted:
    """Fit's result under the build's figures, which decide whether it holds."""
    holds = not figures.refused and not _shortfalls(figures, allow_paging)
    if holds:
        return Fitted(figures, fitted.changes, paged=host_excess(figures))
    would_page = not figures.refused and fits_with_paging(figures)
    return replace(fitted, figures=figures, paged=0, paging_would_fit=would_page)


def _real_ways_out(
    fitted: Fitted, machine: Machine, size: Size, allow_paging: bool
) -> Iterator[WayOut]:
    for way_out in fitted.ways_out:
        figures = size(replace(way_out.plan, machine=machine))
        if not figures.refused and not _shortfalls(figures, allow_paging):
            yield way_out._replace(plan=figures.plan)


def _fit_slider(plan: Plan, start: Plan, size: Size, allow_paging: bool) -> Fitted | None:
    """The lowest slider value at which no device overflows; None if the build can't size it."""
    best = size(slide(start, plan.model.layer_count))
    if best.sized_by != best.build:
        return None
    too_low = -1
    while best.plan.cpu_experts - too_low > 1:
        value = (too_low + best.plan.cpu_experts) // 2
        figures = size(slide(start, value, best))
        if figures.sized_by == figures.build and _shortfalls(figures, False).keys() <= {CPU}:
            best = figures
        else:
            too_low = value
    changes = (*describe_changes(plan, best.plan), _SLIDER_ONLY)
    return _with_figures(Fitted(best, changes), best, allow_paging)


def _corrected_rounds(
    first: Fitted,
    search: Callable[[Machine], Fitted],
    sizer: Sizer,
    check: Check,
    allow_paging: bool,
) -> Iterator[Fitted]:
    """Searches again, on a machine that is smaller by what the build takes beyond our figures."""
    machine, fitted = first.figures.plan.machine, first
    corrections = dict.fromkeys((CPU, *machine.names), 0)
    any_holds = False
    for round_number in range(1, _MOST_ROUNDS + 1):
        ours = sizer.best_effort(replace(fitted.figures.plan, machine=machine))
        theirs = settle(ours, check)
        yield _with_figures(fitted, theirs, allow_paging)
        if theirs.sized_by != sizer.build:
            return
        lacking = _shortfalls(theirs, allow_paging)
        any_holds = any_holds or not lacking
        only_raise = round_number > _ROUNDS_WITH_FALLING_CORRECTIONS
        if round_number == _MOST_ROUNDS or (only_raise and any_holds):
            return
        if only_raise and _shortfalls(fitted.figures, allow_paging):
            return  # The search itself finds nothing, and less room won't help it.
        before = dict(corrections)
        for name in (CPU, *ours.plan.devices):
            difference = theirs.usage[name].used - ours.usage[name].used
            if only_raise:
                difference = max(difference, before[name] + lacking.get(name, 0))
            corrections[name] = difference
        if not lacking and all(abs(corrections[name] - before[name]) < MIB for name in before):
            return
        if corrections == before:
            return
        fitted = search(_smaller(machine, corrections))


def fit_for_build(
    sizer: Sizer,
    plan: Plan,
    goal: str = "generation",
    unpin: bool = False,
    check: Check = never_cancelled,
    **options: Any,
) -> Fitted:
    """As `fit`, which gets the `options`, but the figures are those of the sizer's build."""
    allow_paging = bool(options.get("allow_paging"))

    def search(machine: Machine) -> Fitted:
        return fit(sizer, replace(plan, machine=machine), goal, unpin, check, **options)

    def size(candidate: Plan) -> Figures:
        check()
        return settle(sizer.best_effort(candidate), check)

    if sizer.build.is_built_in or goal not in GOALS:
        return search(plan.machine)
    try:
        first = search(plan.machine)
    except (EngineError, InputError):
        if sizer.best_effort(plan).certainty is Certainty.CONFIRMED:
            raise  # The fault is not the model's, so the build's figures wouldn't mend it.
        start = replace(plan, pins=()) if unpin else plan
        if fitted := _fit_slider(plan, start, size, allow_paging):
            return fitted
        raise
    rounds = _corrected_rounds(first, search, sizer, check, allow_paging)
    best = min(rounds, key=lambda fitted: _rank(fitted.figures, goal, allow_paging))
    return replace(best, ways_out=tuple(_real_ways_out(best, plan.machine, size, allow_paging)))
