"""Moves the slider and re-cuts the layer split, so that several cards stay evenly full."""

from bisect import bisect_right
from dataclasses import replace
from itertools import accumulate

from layerdeck.memory.figures import Figures
from layerdeck.memory.instant import stored_sizes
from layerdeck.model.roles import Anchor
from layerdeck.plan.edits import drop_idle_devices
from layerdeck.plan.plan import Plan

_HALVINGS = 20


def _slot_sizes(plan: Plan, name: str, known: Figures | None) -> tuple[list[int], int]:
    """What each slot would bring to a device, and what the device holds whatever its slots."""
    model, sizes = plan.model, stored_sizes(plan.model, plan.machine[name].backend)
    slots = [0] * plan.slot_count
    if known and plan.settings.kv_offload:
        slots[: len(known.layer_context)] = known.layer_context
    fixed = known.usage[name].compute if known and name in known.usage else 0
    for tensor in model.tensors:
        if tensor.unused or tensor.name in plan.pinned:
            fixed += sizes[tensor.index] * (plan.pinned.get(tensor.name) == name)
        elif tensor.layer is not None:
            if not (tensor.is_expert and tensor.layer < plan.cpu_experts):
                slots[tensor.layer] += sizes[tensor.index]
        elif tensor.anchor is Anchor.OUTPUT or tensor is model.tied_embedding:
            slots[-1] += sizes[tensor.index]
    return slots, fixed


def can_balance(plan: Plan) -> bool:
    return sum(map(bool, plan.shares)) > 1


def balanced(plan: Plan, known: Figures | None = None) -> Plan:
    """The split that leaves the fullest device least full. Each keeps at least one slot."""
    if not can_balance(plan):
        return plan
    names = [name for name, share in zip(plan.devices, plan.shares, strict=True) if share]
    devices = []
    for name in names:
        slots, fixed = _slot_sizes(plan, name, known)
        budget = max(plan.machine[name].capacity - plan.machine[name].reserve, 1)
        devices.append(([0, *accumulate(slots)], fixed, budget))
    first = plan.slot_count - sum(plan.shares)

    def cut(fullness: float) -> list[int]:
        ends = [first]
        for position, (sums, fixed, budget) in enumerate(devices):
            end = bisect_right(sums, sums[ends[-1]] + fullness * budget - fixed) - 1
            ends.append(
                min(max(end, ends[-1] + 1), plan.slot_count - (len(devices) - 1 - position))
            )
        return ends

    low, high = 0.0, max((sums[-1] + fixed) / budget for sums, fixed, budget in devices) * 1.01
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (low, middle) if cut(middle)[-1] == plan.slot_count else (middle, high)
    ends = [*cut(high)[:-1], plan.slot_count]
    shares = {name: ends[n + 1] - ends[n] for n, name in enumerate(names)}
    return replace(plan, shares=tuple(shares.get(name, 0) for name in plan.devices))


def slide(plan: Plan, value: int, known: Figures | None = None, balance: bool = True) -> Plan:
    """The slider's edit. Fit's own pins filled the room at its value, so they are let go."""
    moved = drop_idle_devices(replace(plan, cpu_experts=value, pins=plan.hand_pins), plan)
    return balanced(moved, known) if balance else moved
