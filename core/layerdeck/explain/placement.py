"""Works out the layer split and the slider from the weights that a log shows on each device."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate

from layerdeck.base.units import MIB
from layerdeck.memory.instant import instant_estimate
from layerdeck.plan.plan import Plan

_SAME_SHARE = 0.005  # Back ends pad tensors a little differently.


def _error(plan: Plan, weights: Mapping[str, int]) -> int:
    usage = instant_estimate(plan).usage
    return sum(abs(usage[name].weights - size) for name, size in weights.items())


def _stage_sums(plan: Plan) -> list[int]:
    """Item `n` is what the first `n` layers bring to their homes."""
    stages = (
        sum(t.nbytes for t in layer if not t.unused and not (t.is_expert and n < plan.cpu_experts))
        for n, layer in enumerate(plan.model.layers)
    )
    return list(accumulate(stages, initial=0))


def _split_by(plan: Plan, weights: Mapping[str, int]) -> Plan:
    """Each device but the last takes the run of layers that is nearest to its weights."""
    sums = _stage_sums(plan)
    first = plan.stage_count - sum(plan.shares)
    shares = []
    for name in plan.devices[:-1]:
        wanted = sums[first] + weights.get(name, 0)
        misses = [abs(total - wanted) for total in sums[first:]]
        shares.append(misses.index(min(misses)))
        first += shares[-1]
    return replace(plan, shares=(*shares, plan.stage_count - first))


def matching_placement(plan: Plan, weights: Mapping[str, int], complete: bool) -> Plan | None:
    """The plan with the slider and split that give these weights, or None if none does.

    Unless the weights are `complete`, the split can't be told and stays as it is.
    """
    weights = {name: size for name, size in weights.items() if name in plan.devices}
    if not weights:
        return None
    tolerance = sum(weights.values()) * _SAME_SHARE + MIB
    can_split = complete and any(plan.shares) and plan.split_mode == "layer"
    matches: dict[Plan, int] = {}
    for slider in range(plan.model.layer_count + 1 if plan.model.is_moe else 1):
        candidate = replace(plan, cpu_experts=slider)
        candidate = _split_by(candidate, weights) if can_split else candidate
        if (error := _error(candidate, weights)) <= tolerance:
            matches[candidate] = error
    return min(matches, key=matches.__getitem__, default=None)
