"""Fit with a verdict: the search runs on estimates, and the door checks what it finds."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from layerdeck.base.cancel import Check, never_cancelled
from layerdeck.base.errors import EngineError, InputError
from layerdeck.base.units import MIB
from layerdeck.fit import sessions
from layerdeck.fit.balance import slide
from layerdeck.fit.changes import describe_changes, describe_choice
from layerdeck.fit.choice import seconds_for
from layerdeck.fit.goals import GOALS, Fitted, fit
from layerdeck.fit.limits import slider_for_devices
from layerdeck.fit.paging import fits_with_paging, host_excess, load_mode_pages
from layerdeck.fit.ranking import rank
from layerdeck.fit.speed_goal import with_exact_cache
from layerdeck.fit.ways_out import WayOut
from layerdeck.hardware.machine import CPU, Machine
from layerdeck.memory.figures import Certainty, Estimate, Figures
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.ownership import with_mark
from layerdeck.plan.plan import Plan
from layerdeck.speed import rates

_MOST_ROUNDS = 6
# In these first rounds a correction may also fall. After them it only rises, so that the search
# can't go back and forth between two plans.
_ROUNDS_WITH_FALLING_CORRECTIONS = 2
_SLIDER_ONLY = "The built-in engine can't load this model, so only the slider was searched."

Size = Callable[[Plan], Figures]


def _shortfalls(figures: Estimate, allow_paging: bool) -> dict[str, int]:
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
    elif goal in rates.GOALS:
        for_goal = seconds_for(rates.GOALS[goal], figures, never_cancelled)
    lacking = sum(_shortfalls(figures, allow_paging).values())
    is_doubtful = figures.refused or figures.sized_by != figures.build
    return is_doubtful, lacking, for_goal, rank(figures, paging=False).seconds


def _with_figures(
    fitted: Fitted[Estimate], figures: Figures, allow_paging: bool
) -> Fitted[Figures]:
    """Fit's result under the door's figures, which decide whether it holds."""
    holds = not figures.refused and not _shortfalls(figures, allow_paging)
    if holds:
        return Fitted(figures, fitted.changes, paged=host_excess(figures), in_doubt=fitted.in_doubt)
    would_page = not figures.refused and fits_with_paging(figures)
    would_page = would_page or (fitted.paging_would_fit and figures.sized_by.is_built_in)
    return Fitted(figures, fitted.changes, fitted.ways_out, paging_would_fit=would_page)


def _checked_ways_out(
    ways_out: tuple[WayOut, ...], size: Size, allow_paging: bool
) -> Iterator[WayOut]:
    for way_out in ways_out:
        figures = size(way_out.plan)
        if not figures.refused and not _shortfalls(figures, allow_paging):
            yield way_out._replace(plan=figures.plan)


def _corrected_rounds(
    first: Fitted[Estimate],
    search: Callable[[Machine], Fitted[Estimate]],
    size: Size,
    allow_paging: bool,
) -> Iterator[Fitted[Figures]]:
    """Searches again, on a machine that is smaller by what the door finds beyond the estimate."""
    machine, fitted = first.figures.plan.machine, first
    corrections = dict.fromkeys((CPU, *machine.names), 0)
    any_holds = False
    for round_number in range(1, _MOST_ROUNDS + 1):
        ours, theirs = fitted.figures, size(fitted.figures.plan)
        yield _with_figures(fitted, theirs, allow_paging)
        lacking = _shortfalls(theirs, allow_paging)
        if theirs.sized_by.is_built_in and (not lacking or not fitted.accepted):
            return  # Only free memory can differ from the estimate's, and it made no difference.
        any_holds = any_holds or not lacking
        only_raise = round_number > _ROUNDS_WITH_FALLING_CORRECTIONS
        if round_number == _MOST_ROUNDS or (only_raise and any_holds):
            return
        if only_raise and _shortfalls(ours, allow_paging):
            return  # The search itself finds nothing, and less room won't help it.
        before = dict(corrections)
        for name in (CPU, *ours.plan.devices):
            expected = replace(ours.usage[name], device=machine[name])
            difference = expected.spare - theirs.usage[name].spare
            if only_raise:
                difference = max(difference, before[name] + lacking.get(name, 0))
            corrections[name] = difference
        if not lacking and all(abs(corrections[name] - before[name]) < MIB for name in before):
            return
        if corrections == before:
            return
        fitted = search(_smaller(machine, corrections))


def _fit_on_its_devices(
    sizer: Sizer, plan: Plan, goal: str, unpin: bool, check: Check, allow_paging: bool
) -> Fitted[Figures]:
    def search(machine: Machine) -> Fitted[Estimate]:
        return fit(sizer, replace(plan, machine=machine), goal, unpin, check, allow_paging)

    def size(candidate: Plan) -> Figures:
        check()
        marked = with_mark(replace(candidate, machine=plan.machine), plan, goal)
        return sizer.size(marked, check)

    try:
        first = search(sizer.on_machine_now(plan).machine)
    except (EngineError, InputError):
        is_the_models_fault = sizer.estimate(plan).certainty is Certainty.INSTANT
        if goal not in GOALS or not is_the_models_fault or size(plan).sized_by.is_built_in:
            raise
        start = replace(plan, pins=()) if unpin else plan
        layers = plan.model.layer_count
        at = partial(slide, start, known=size(slide(start, layers)))
        slid = slider_for_devices(sizer, at, layers, check)
        changes = (*describe_changes(plan, slid.plan), _SLIDER_ONLY)
        return _with_figures(Fitted(slid, changes), slid, allow_paging)
    rounds = _corrected_rounds(first, search, size, allow_paging)
    best = min(rounds, key=lambda fitted: _rank(fitted.figures, goal, allow_paging))
    return replace(best, ways_out=tuple(_checked_ways_out(best.ways_out, size, allow_paging)))


def fit_for_build(
    sizer: Sizer,
    plan: Plan,
    goal: str = "placement",
    unpin: bool = False,
    check: Check = never_cancelled,
    allow_paging: bool = False,
) -> Fitted[Figures]:
    """As `goals.fit`, for the memory that is free now and the build that will run the plan."""
    if goal == "placement" or not sessions.may_choose_sessions(plan):
        return _fit_on_its_devices(sizer, plan, goal, unpin, check, allow_paging)

    def size(candidate: Plan) -> Figures:
        return sizer.size(with_mark(candidate, plan, goal), check)

    start = sessions.in_one_session(plan)
    one = _fit_on_its_devices(sizer, start, goal, unpin, check, allow_paging)
    figures, choice = sessions.over_sessions(one.figures.plan, plan, size)
    said = (*describe_choice(plan, figures.plan), choice, *describe_changes(plan, figures.plan))
    return _with_figures(replace(one, changes=tuple(filter(None, said))), figures, allow_paging)


def exact_plan_in_doubt(
    sizer: Sizer, fitted: Fitted[Figures], check: Check = never_cancelled
) -> Plan | None:
    """The plan with the cache that Fit left out, if the door finds room for it."""
    if not fitted.in_doubt:
        return None
    plan = fitted.figures.plan
    with suppress(EngineError, InputError):
        if cached := with_exact_cache(sizer, fitted.in_doubt, check):
            marked = with_mark(replace(cached.plan, machine=plan.machine), plan, plan.fit.goal)
            figures = sizer.size(marked, check)
            return marked if figures.has_room and not figures.refused else None
    return None
