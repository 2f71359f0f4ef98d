"""Moves the slider and re-cuts the layer split, so that several cards stay evenly full."""

from bisect import bisect_right
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate

from layerdeck.hardware.backends import Backend
from layerdeck.memory.figures import Figures
from layerdeck.memory.instant import stored_sizes
from layerdeck.model.model import Model, Tensor
from layerdeck.model.roles import Anchor
from layerdeck.plan.edits import drop_idle_devices
from layerdeck.plan.plan import Plan

_HALVINGS = 20


@lru_cache(16)
def _layer_sizes(model: Model, backend: Backend) -> list[tuple[int, int]]:
    """For each block, all that is loaded of it, and the experts among that."""
    sizes = stored_sizes(model, backend)
    loaded = ([tensor for tensor in layer if not tensor.unused] for layer in model.layers)
    return [
        (sum(sizes[t.index] for t in layer), sum(sizes[t.index] for t in layer if t.is_expert))
        for layer in loaded
    ]


@lru_cache(8)
def _output_tensors(model: Model) -> list[Tensor]:
    outside = (tensor for tensor in model.tensors if tensor.layer is None and not tensor.unused)
    return [t for t in outside if t.anchor is Anchor.OUTPUT or t is model.tied_embedding]


def _stage_sizes(plan: Plan, name: str, known: Figures | None) -> tuple[list[int], int]:
    """What each stage would bring to a device, and what the device holds whatever its stages."""
    model, backend = plan.model, plan.machine[name].backend
    sizes = stored_sizes(model, backend)
    stages = [0] * plan.stage_count
    if known and plan.settings.kv_offload:
        stages[: len(known.layer_context)] = known.layer_context
    fixed = known.usage[name].compute if known and name in known.usage else 0
    for layer, (whole, experts) in enumerate(_layer_sizes(model, backend)):
        stages[layer] += whole - experts * (layer < plan.cpu_experts)
    stages[-1] += sum(sizes[t.index] for t in _output_tensors(model) if t.name not in plan.pinned)
    for pin, device in plan.pinned.items():
        tensor = model.by_name[pin]
        fixed += sizes[tensor.index] * (device == name)
        if tensor.layer is not None and not tensor.unused:
            on_slider = tensor.is_expert and tensor.layer < plan.cpu_experts
            stages[tensor.layer] -= 0 if on_slider else sizes[tensor.index]
    return stages, fixed


def can_balance(plan: Plan) -> bool:
    return sum(map(bool, plan.shares)) > 1


def balanced(plan: Plan, known: Figures | None = None) -> Plan:
    """The split that leaves the fullest device least full. Each keeps at least one stage."""
    if not can_balance(plan):
        return plan
    names = [name for name, share in zip(plan.devices, plan.shares, strict=True) if share]
    devices = []
    for name in names:
        stages, fixed = _stage_sizes(plan, name, known)
        budget = max(plan.machine[name].capacity - plan.machine[name].reserve, 1)
        devices.append(([0, *accumulate(stages)], fixed, budget))
    first = plan.stage_count - sum(plan.shares)

    def cut(fullness: float) -> list[int]:
        ends = [first]
        for position, (sums, fixed, budget) in enumerate(devices):
            end = bisect_right(sums, sums[ends[-1]] + fullness * budget - fixed) - 1
            ends.append(
                min(max(end, ends[-1] + 1), plan.stage_count - (len(devices) - 1 - position))
            )
        return ends

    low, high = 0.0, max((sums[-1] + fixed) / budget for sums, fixed, budget in devices) * 1.01
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (low, middle) if cut(middle)[-1] == plan.stage_count else (middle, high)
    ends = [*cut(high)[:-1], plan.stage_count]
    shares = {name: ends[n + 1] - ends[n] for n, name in enumerate(names)}
    return replace(plan, shares=tuple(shares.get(name, 0) for name in plan.devices))


def slide(plan: Plan, value: int, known: Figures | None = None, balance: bool = True) -> Plan:
    """The slider's edit. Fit's own pins filled the room at its value, so they are let go."""
    moved = drop_idle_devices(replace(plan, cpu_experts=value, pins=plan.hand_pins), plan)
    return balanced(moved, known) if balance else moved
