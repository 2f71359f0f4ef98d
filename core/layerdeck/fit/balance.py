"""Moves the slider and re-cuts the layer split, so that several cards stay evenly full."""

from bisect import bisect_right
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from layerdeck.hardware.backends import Backend
from layerdeck.memory.figures import Estimate
from layerdeck.memory.instant import stored_sizes
from layerdeck.model.model import Model, Tensor
from layerdeck.model.roles import Anchor
from layerdeck.plan.edits import drop_idle_devices
from layerdeck.plan.plan import Plan

_BISECTIONS = 20
# The bisection starts a little above a fullness that is enough, so that rounding can't spoil it.
_ROUNDING_MARGIN = 1.01


class _LayerSize(NamedTuple):
    whole: int
    experts: int


class _Card(NamedTuple):
    """A device that is home to some stages, in bytes."""

    stage_sums: list[int]  # Item `n` is what the first `n` stages would take on it.
    fixed: int
    budget: int


@lru_cache(16)
def _layer_sizes(model: Model, backend: Backend) -> list[_LayerSize]:
    sizes = stored_sizes(model, backend)
    found = []
    for layer in model.layers:
        loaded = [tensor for tensor in layer if not tensor.unused]
        whole = sum(sizes[tensor.index] for tensor in loaded)
        experts = sum(sizes[tensor.index] for tensor in loaded if tensor.is_expert)
        found.append(_LayerSize(whole, experts))
    return found


@lru_cache(8)
def _output_tensors(model: Model) -> list[Tensor]:
    outside = (tensor for tensor in model.tensors if tensor.layer is None and not tensor.unused)
    return [t for t in outside if t.anchor is Anchor.OUTPUT or t is model.tied_embedding]


def _stage_sizes(plan: Plan, backend: Backend, known: Estimate | None) -> list[int]:
    """What each stage brings to its home: its cache, and the weights that nothing has moved."""
    model = plan.model
    sizes = stored_sizes(model, backend)
    stages = [0] * plan.stage_count
    if known and plan.settings.kv_offload:
        stages[: len(known.layer_context)] = known.layer_context
    for layer, size in enumerate(_layer_sizes(model, backend)):
        stages[layer] += size.whole
        if layer < plan.cpu_experts:
            stages[layer] -= size.experts
    stages[-1] += sum(sizes[t.index] for t in _output_tensors(model) if t.name not in plan.pinned)
    for pin in plan.pinned:
        tensor = model.by_name[pin]
        if tensor.layer is None or tensor.unused:
            continue
        moved_by_slider = tensor.is_expert and tensor.layer < plan.cpu_experts
        if not moved_by_slider:
            stages[tensor.layer] -= sizes[tensor.index]
    return stages


def _fixed_size(plan: Plan, name: str, known: Estimate | None) -> int:
    """What a device holds whichever stages it gets: its pins and its compute buffer."""
    sizes = stored_sizes(plan.model, plan.machine[name].backend)
    pinned = [plan.model.by_name[pin] for pin, device in plan.pinned.items() if device == name]
    fixed = sum(sizes[tensor.index] for tensor in pinned)
    if known and name in known.usage:
        fixed += known.usage[name].compute + known.usage[name].allowance
    return fixed


def _card(plan: Plan, name: str, known: Estimate | None) -> _Card:
    device = plan.machine[name]
    return _Card(
        stage_sums=list(accumulate(_stage_sizes(plan, device.backend, known), initial=0)),
        fixed=_fixed_size(plan, name, known),
        budget=max(device.capacity - device.reserve, 1),
    )


def _boundaries(plan: Plan, cards: list[_Card], fullness: float) -> list[int]:
    """Where the CPU's stages end and then each card's, if each fills this share of its budget."""
    boundaries = [plan.stage_count - sum(plan.shares)]
    for position, card in enumerate(cards):
        first = boundaries[-1]
        highest_sum = card.stage_sums[first] + fullness * card.budget - card.fixed
        end = bisect_right(card.stage_sums, highest_sum) - 1
        # Each card takes at least one stage, and leaves one for each card after it.
        later_cards = len(cards) - 1 - position
        boundaries.append(min(max(end, first + 1), plan.stage_count - later_cards))
    return boundaries


def _least_fullness(plan: Plan, cards: list[_Card]) -> float:
    """The smallest share of their budgets with which the cards hold all their stages."""
    too_low = 0.0
    enough = max((card.stage_sums[-1] + card.fixed) / card.budget for card in cards)
    enough *= _ROUNDING_MARGIN
    for _ in range(_BISECTIONS):
        middle = (too_low + enough) / 2
        if _boundaries(plan, cards, middle)[-1] == plan.stage_count:
            enough = middle
        else:
            too_low = middle
    return enough


def _home_devices(plan: Plan) -> list[str]:
    return [name for name, share in zip(plan.devices, plan.shares, strict=True) if share > 0]


def can_balance(plan: Plan) -> bool:
    return len(_home_devices(plan)) > 1


def balanced(plan: Plan, known: Estimate | None = None) -> Plan:
    """The split that leaves the fullest device least full. Each keeps at least one stage."""
    if not can_balance(plan):
        return plan
    names = _home_devices(plan)
    cards = [_card(plan, name, known) for name in names]
    boundaries = _boundaries(plan, cards, _least_fullness(plan, cards))
    boundaries[-1] = plan.stage_count
    counts = [end - first for first, end in pairwise(boundaries)]
    shares = dict(zip(names, counts, strict=True))
    return replace(plan, shares=tuple(shares.get(name, 0) for name in plan.devices))


def slide(plan: Plan, value: int, known: Estimate | None = None, balance: bool = True) -> Plan:
    """The slider's edit. It drops Fit's own pins, which suited only the slider's old value."""
    moved = drop_idle_devices(replace(plan, cpu_experts=value, pins=plan.hand_pins), plan)
    return balanced(moved, known) if balance else moved
