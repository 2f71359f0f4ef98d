"""Chooses the levers for a goal by the speed estimate, and takes no risk of being slower."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from layerdeck.base.cancel import Check
from layerdeck.fit import levers
from layerdeck.fit.levers import Layout, Scope
from layerdeck.fit.rough import RoughSpace
from layerdeck.fit.space import Candidate
from layerdeck.hardware.cores import cores_here
from layerdeck.hardware.machine import Machine
from layerdeck.memory.figures import Estimate
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.ownership import with_default_levers
from layerdeck.plan.plan import Plan
from layerdeck.speed.bandwidth import takes_uploads
from layerdeck.speed.estimate import typical_depth
from layerdeck.speed.experts.guess import CacheUse
from layerdeck.speed.prediction import predict_with, uses_for_ranking
from layerdeck.speed.probed import as_probed
from layerdeck.speed.rates import REQUEST, Goal, Speeds
from layerdeck.speed.records import calibration_for

LEAST_GAIN = 1.01  # for a lever that leaves its default, and for a rule
_LARGE_STAKES = 1.15
_SLOWEST_LINK = 3.0  # in GB/s: a card in a chipset's slot, or behind Thunderbolt
# An expert is a small upload, which may get much less than a slot's usual rate.
_LEAST_SHARE_OF_A_SLOT = 0.6
# A larger micro-batch takes room from the experts, and a typical request doesn't fill it.
_LARGEST_FOR_REQUESTS = 2048


class Option(NamedTuple):
    candidate: Candidate
    use: CacheUse | None

    @property
    def plan(self) -> Plan:
        return self.candidate.plan

    @property
    def adds_cache(self) -> bool:
        return dict(self.candidate.positions)[levers.LAYOUT.name] is Layout.CACHED


class Choice(NamedTuple):
    """Rough plans. Each is None where there is no such plan."""

    with_cache: Plan | None  # It is the best of all, and safe.
    without_cache: Plan | None
    in_doubt: Plan | None  # Its cache would probably win by much, but might lose.


def _speeds(sized: Estimate, use: CacheUse | None, machine: Machine | None = None) -> Speeds:
    if machine:
        sized = replace(sized, plan=replace(sized.plan, machine=machine))
    exact = use and use._replace(low=use.hits, high=use.hits)  # The range is not needed here.
    return predict_with(sized, exact, typical_depth(sized.plan)).speeds


def seconds_for(goal: Goal, sized: Estimate, check: Check) -> float:
    (use,) = uses_for_ranking([sized.plan], check)
    return goal.for_ranking.seconds(_speeds(sized, use))


def _scope(sizer: Sizer, goal: Goal) -> Scope:
    sizes = [n for n in levers.MICRO_BATCHES if n <= _LARGEST_FOR_REQUESTS or not goal.tokens]
    return Scope(sizer.build, cores_here(), tuple(sizes), has_runs=False)


def left_to_itself(sizer: Sizer, plan: Plan, check: Check) -> Estimate | None:
    """About what llama.cpp's own --fit would run: default settings, and the cards filled."""
    start = with_default_levers(replace(plan, pins=()))
    space = RoughSpace(sizer, start, _scope(sizer, REQUEST), check)
    found = space.candidates(only=frozenset({(levers.LAYOUT.name, Layout.FITTED)}))
    return found[0].sized if found else None


def _possible_machines(sizer: Sizer, plan: Plan) -> Iterator[Machine]:
    """The plan's own and, if a link was not measured, the same with the worst that it may be."""
    machine = slow = plan.machine
    yield machine
    for name in plan.devices:
        device = as_probed(machine)[name]
        if takes_uploads(device) and not device.mapped_link:
            link = device.link * _LEAST_SHARE_OF_A_SLOT or _SLOWEST_LINK
            slow = slow.with_device(replace(machine[name], link=link))
    if slow != machine and not calibration_for(plan, sizer.build.path).with_cache:
        yield slow


def _is_safe(sizer: Sizer, goal: Goal, cached: Option, rivals: Sequence[Estimate]) -> bool:
    """`rivals` are the best plan without a cache, and that of llama.cpp left to itself.

    The cache must beat the first at the low end of its hit rates. Even if the routing were
    flatter than any that was posted, a request must not be slower than with the second.
    """
    sized, use, (best, *alone) = cached.candidate.sized, cached.use, rivals
    if use is None:
        return False

    def wins(aim: Goal, hits: float, rival: Estimate, machine: Machine) -> bool:
        ours, theirs = _speeds(sized, use.at(hits), machine), _speeds(rival, None, machine)
        return aim.seconds(ours) < aim.seconds(theirs)

    flattest = use.hits if use.is_replayed else use.chance
    return all(
        wins(goal.for_ranking, use.low, best, machine)
        and all(wins(REQUEST, flattest, rival, machine) for rival in alone)
        for machine in _possible_machines(sizer, cached.plan)
    )


def choose(sizer: Sizer, plan: Plan, goal: Goal, check: Check) -> Choice:
    space = RoughSpace(sizer, plan, _scope(sizer, goal), check)
    candidates = space.candidates(skipping=Layout.OWN)
    uses = uses_for_ranking([candidate.plan for candidate in candidates], check)

    def cost(option: Option) -> float:
        """Each lever that leaves its default has to pay for itself."""
        changed = option.candidate.positions - space.own.positions
        count = len(changed - {(levers.LAYOUT.name, Layout.FITTED)})
        seconds = goal.for_ranking.seconds(_speeds(option.candidate.sized, option.use))
        return seconds * LEAST_GAIN**count

    ranked = sorted(((cost(o), o) for o in map(Option, candidates, uses)), key=lambda pair: pair[0])
    plain_cost, plain = next((pair for pair in ranked if not pair[1].adds_cache), (0.0, None))
    if plain is None:
        return Choice(None, None, None)
    faster = [option for seconds, option in ranked if seconds < plain_cost]
    if faster:
        alone = left_to_itself(sizer, plan, check)
        rivals = [plain.candidate.sized, *([alone] if alone else [])]
        if safe := next((o for o in faster if _is_safe(sizer, goal, o, rivals)), None):
            return Choice(safe.plan, plain.plan, None)
    least_cost, likely_best = ranked[0]
    is_worth_measuring = least_cost * _LARGE_STAKES < plain_cost
    return Choice(None, plain.plan, likely_best.plan if is_worth_measuring else None)
