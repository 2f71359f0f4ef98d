"""Fit: the placement with the lowest predicted time per token that the engine confirms to fit."""

from collections.abc import Callable
from dataclasses import replace

from layerdeck.hardware.machine import CPU, MAX_DEVICES
from layerdeck.memory.figures import Figures
from layerdeck.memory.instant import estimate
from layerdeck.memory.sizer import Sizer
from layerdeck.model.roles import Anchor
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.placement import cache_homes
from layerdeck.plan.plan import Plan
from layerdeck.plan.resolve import split_stages
from layerdeck.tune.fit.packing import Packing
from layerdeck.tune.fit.problem import Problem
from layerdeck.tune.fit.search import Search
from layerdeck.tune.speed.estimate import token_time

_HOPEFUL_ROUNDS, _ALL_ROUNDS = 3, 9
Check = Callable[[], None]


class _Reserves:
    """What each device needs beside its tensors and KV cache, as dry runs have shown it.

    That is mostly the compute buffer, which depends on whether the device is the first (it stages
    CPU weights for prompts) and whether it is the output's home (it holds the logits).
    """

    def __init__(self) -> None:
        self._seen: dict[tuple[int, bool, bool], int] = {}

    def __call__(self, device: int, first: bool, output: bool) -> int:
        if (device, first, output) in self._seen:
            return self._seen[device, first, output]

        def likeness(key: tuple[int, bool, bool]) -> tuple[bool, ...]:
            return (
                (key[0] == 0) == (device == 0),
                key[1] == first,
                key[2] == output,
                key[0] == device,
            )

        return self._seen[max(self._seen, key=likeness)] if self._seen else 0

    def learn(self, figures: Figures, problem: Problem, cautious: bool) -> bool:
        """Say whether anything was new. A cautious lesson only raises figures, so it ends."""
        plan, before = figures.plan, dict(self._seen)
        tensors = estimate(plan).usage
        # Some tables, such as the RoPE factors, are copied to each device.
        slack = sum(t.nbytes for t in plan.model.tensors if t.anchor is Anchor.EVERY_LAYER)
        for name in (CPU, *plan.devices):
            usage = figures.usage[name]
            cache = sum(
                size
                for home, size in zip(cache_homes(plan), figures.layer_context, strict=False)
                if home == name
            )
            extra = usage.used - usage.shared - tensors[name].weights - cache + slack
            key = (problem.number(name), name in plan.devices[:1], name == plan.homes[-1])
            if cautious:
                extra = max(extra, self._seen.get(key, 0) + max(-usage.spare, 0) * (name != CPU))
            self._seen[key] = extra
        return self._seen != before


def _probe(plan: Plan) -> Plan:
    """A rough plan on every device, whose dry run sizes each layer's cache and the reserves."""
    sorter = Problem(plan, ())
    numbers = [
        n
        for n in range(1, len(sorter.devices))
        if sorter.budgets[n] > 0 or n in sorter.pinned_devices
    ]
    numbers = sorted(numbers, key=lambda n: (sorter.pace[n], -sorter.budgets[n]))[:MAX_DEVICES]
    weights = [max(sorter.budgets[n], 1) * sorter.can_be_home(n) for n in numbers]
    return replace(
        plan,
        devices=tuple(sorter.devices[n].name for n in numbers),
        shares=split_stages(plan.stage_count * any(weights), weights),
        cpu_experts=plan.model.layer_count * (plan.model.nbytes > sum(weights)),
    )


def _confirm(sizer: Sizer, plan: Plan) -> Figures:
    figures = sizer.confirm(plan)
    if not figures.fits and len(plan.devices) > 1 and not compile_plan(plan).overrides:
        return sizer.confirm(replace(plan, pipelining=False))  # its copies enlarge compute buffers
    return figures


def _rank(figures: Figures) -> tuple[int, float]:
    return figures.excess, token_time(figures.plan, figures.layer_context).total


def best_placement(
    sizer: Sizer, plan: Plan, check: Check = lambda: None, most_cpu_stages: int | None = None
) -> Figures:
    """Confirmed figures of the best placement around the user's pins, at the plan's settings.

    If nothing fits, they are those of the nearest miss. `check` may raise to stop the search.
    """
    plan = replace(plan, pins=plan.hand_pins, split_mode="layer", pipelining=True)
    probed = sizer.confirm(_probe(plan))
    problem, reserves = Problem(plan, probed.layer_context), _Reserves()
    reserves.learn(probed, problem, cautious=False)
    results: dict[Plan, Figures] = {}
    packing: Packing | None = None
    for turn in range(_ALL_ROUNDS):
        check()
        # After the first search the reserves only shift a little, and so does the answer.
        near = packing.homes if packing and turn != 1 else None
        packing = Search(problem, reserves, most_cpu_stages).best(near)
        candidate = problem.to_plan(packing.homes, packing.targets)
        repeated = candidate in results
        results[candidate] = figures = _confirm(sizer, candidate)
        cautious = repeated or turn + 1 >= _HOPEFUL_ROUNDS
        settled = cautious and any(result.fits for result in results.values())
        if (
            settled
            or (repeated and packing.overflow)
            or not reserves.learn(figures, problem, cautious)
        ):
            break
    return min(results.values(), key=_rank)
