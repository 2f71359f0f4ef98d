"""Alternates searches and dry runs, until the engine confirms the placement that was found."""

from collections.abc import Callable
from dataclasses import replace

from layerdeck.memory.figures import Figures
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.plan import Plan
from layerdeck.plan.resolve import split_stages
from layerdeck.tune.fit.problem import Problem
from layerdeck.tune.fit.reserves import Reserves
from layerdeck.tune.fit.search import Search
from layerdeck.tune.fit.solution import to_plan
from layerdeck.tune.speed.estimate import token_time

_MOST_ROUNDS = 9
# The first round has only the probe's reserves, so the second also searches from scratch. After
# that the reserves shift little, and a search can start from the previous answer.
_ROUNDS_FROM_SCRATCH = 2
# In these first rounds a reserve may also fall, which frees room for a faster plan.
_ROUNDS_WITH_FALLING_RESERVES = 2

# It is called before each round, and may raise to stop the search.
Check = Callable[[], None]


def _probe(plan: Plan) -> Plan:
    """A rough plan on every device, whose dry run sizes each layer's cache and the reserves."""
    problem = Problem(plan, layer_context=())
    devices = problem.usable_devices()
    budgets = [max(problem.budgets[n], 1) if problem.can_be_home(n) else 0 for n in devices]
    offloaded = plan.stage_count if sum(budgets) > 0 else 0
    fits_whole = plan.model.nbytes <= sum(budgets)
    return replace(
        plan,
        devices=tuple(problem.devices[n].name for n in devices),
        shares=split_stages(offloaded, budgets),
        cpu_experts=0 if fits_whole else plan.model.layer_count,
    )


def _confirm(sizer: Sizer, plan: Plan) -> Figures:
    figures = sizer.confirm(plan)
    if not figures.fits and len(plan.devices) > 1 and not compile_plan(plan).overrides:
        # The engine pipelines such a plan, which enlarges the compute buffers. It may fit without.
        return sizer.confirm(replace(plan, pipelining=False))
    return figures


def _excess_then_time(figures: Figures) -> tuple[int, float]:
    return figures.excess, token_time(figures.plan, figures.layer_context).total


def best_placement(
    sizer: Sizer, plan: Plan, check: Check = lambda: None, most_cpu_stages: int | None = None
) -> Figures:
    """Confirmed figures of the best placement around the user's pins, at the plan's settings.

    If nothing fits, they are those of the nearest miss. `check` may raise to stop the search.
    """
    plan = replace(plan, pins=plan.hand_pins, split_mode="layer", pipelining=True)
    probed = sizer.confirm(_probe(plan))
    problem = Problem(plan, probed.layer_context)
    reserves = Reserves()
    reserves.update(probed, problem, only_raise=False)
    tried: dict[Plan, Figures] = {}
    start = None
    for round_number in range(1, _MOST_ROUNDS + 1):
        check()
        packing = Search(problem, reserves, most_cpu_stages).best(start)
        if round_number >= _ROUNDS_FROM_SCRATCH:
            start = packing.homes
        candidate = to_plan(packing)
        repeated = candidate in tried
        tried[candidate] = _confirm(sizer, candidate)

        only_raise = repeated or round_number > _ROUNDS_WITH_FALLING_RESERVES
        if only_raise and any(figures.fits for figures in tried.values()):
            break  # Larger reserves would leave less room, so we expect no faster plan.
        if repeated and packing.overflow > 0:
            break  # The search itself finds nothing that fits, and has come back to the same miss.
        reserves_changed = reserves.update(tried[candidate], problem, only_raise)
        if not reserves_changed:
            break  # The dry run agrees with what was known, so another search has nothing new.
    return min(tried.values(), key=_excess_then_time)
