"""The edits that a user makes. Each takes a Plan and returns another."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

from layerdeck.base.units import format_ranges
from layerdeck.hardware.machine import CPU, Machine
from layerdeck.model.model import Model
from layerdeck.plan.groups import Selection, describe
from layerdeck.plan.placement import lazy_tensor, place
from layerdeck.plan.plan import Plan, pairs
from layerdeck.plan.resolve import resolve
from layerdeck.plan.settings import DEFAULTS, Settings
from layerdeck.plan.spec import LoadSpec

MODEL_FLAGS = ("--model", "--hf-repo", "--hf-file")


@dataclass(frozen=True)
class Move:
    plan: Plan
    label: str  # names the step, for undo
    remark: str = ""  # what the user might not expect


def new_plan(model: Model, machine: Machine, settings: Settings = DEFAULTS) -> Plan:
    """Every layer offloaded, shared out by free memory, as llama-server does with --fit off."""
    return resolve(LoadSpec(settings=settings), model, machine)


def set_cpu_experts(plan: Plan, count: int) -> Plan:
    return replace(plan, cpu_experts=count)


def change_settings(plan: Plan, **changes: Any) -> Plan:
    """Change settings by name. A micro-batch above the batch raises the batch with it."""
    if "batch" not in changes and changes.get("micro_batch", 0) > plan.settings.batch:
        changes["batch"] = changes["micro_batch"]
    return replace(plan, settings=replace(plan.settings, **changes))


def settle_flags(plan: Plan, given: Iterable[str]) -> Plan:
    """The user has given these flags, so what an import left out of them no longer counts."""
    starts = tuple(f"{name} " for name in given)
    return replace(plan, left_out=tuple(p for p in plan.left_out if not p.startswith(starts)))


def set_variable(plan: Plan, name: str, value: str) -> Plan:
    """Set an engine variable, or drop it if the value is empty."""
    env = {key: old for key, old in plan.env if key != name}
    if value:
        env[name] = value
    return replace(plan, env=pairs(env))


def release_pins(plan: Plan, selection: Selection | None = None) -> Plan:
    by_name = plan.model.by_name
    kept = [
        (name, device)
        for name, device in plan.pins
        if selection is not None and by_name[name].index not in selection.tensors
    ]
    return drop_idle_devices(replace(plan, pins=tuple(kept), pipelining=True), plan)


class _Span(NamedTuple):
    device: str
    stage_count: int


def with_homes(plan: Plan, homes: Sequence[str]) -> Plan | None:
    """The plan with these homes, or None if llama.cpp's unbroken ranges can't express them."""
    spans = [_Span(device, len(list(stages))) for device, stages in groupby(homes)]
    if spans[0].device == CPU:
        spans = spans[1:]
    shares = {span.device: span.stage_count for span in spans}
    if CPU in shares or len(shares) < len(spans):
        return None
    # The first device does the prompt work for CPU weights, so an idle one keeps its place.
    order = list(shares)
    for position, device in enumerate(plan.devices):
        if device not in shares:
            order.insert(position, device)
    return replace(plan, devices=tuple(order), shares=tuple(shares.get(d, 0) for d in order))


def _busy_devices(plan: Plan) -> set[str]:
    return {*plan.homes, *plan.pinned.values()}


def drop_idle_devices(plan: Plan, before: Plan) -> Plan:
    """Unlist the devices that an edit emptied, except a last one that still speeds up prompts."""
    emptied = _busy_devices(before) - _busy_devices(plan)
    kept = [n for n, device in enumerate(plan.devices) if device not in emptied]
    if not kept and plan.devices and plan.listed[0].backend.offloads != "never":
        kept = [0]
    devices = tuple(plan.devices[n] for n in kept)
    shares = tuple(plan.shares[n] for n in kept)
    return replace(plan, devices=devices, shares=shares)


def _rehome(plan: Plan, stages: frozenset[int], device: str) -> Plan | None:
    homes = [device if stage in stages else home for stage, home in enumerate(plan.homes)]
    if moved := with_homes(plan, homes):
        return moved
    # The output and any next-token blocks come last, and may have to follow the last layers.
    for end in (plan.model.used_layer_count, plan.model.trunk_layer_count):
        if end - 1 in stages:
            return with_homes(plan, homes[:end] + [device] * (len(homes) - end))
    return None


def _pin(plan: Plan, tensors: frozenset[int], device: str, moved_homes: frozenset[int]) -> Plan:
    """Pin those of the tensors that would not get to the device by themselves."""
    model = plan.model
    pins = {n: d for n, d in plan.pins if model.by_name[n].index not in tensors}
    unpinned = place(replace(plan, pins=pairs(pins)))
    for tensor in (model.tensors[index] for index in tensors):
        holders = unpinned.holders(tensor.index)
        on_slider = tensor.is_expert and (tensor.layer or 0) < plan.cpu_experts
        # When a whole layer moves, a tensor whose type the device can't run is left to the CPU.
        falls_back = tensor.layer in moved_homes and not on_slider
        if not tensor.unused and holders != {device} and not falls_back:
            pins[tensor.name] = device
    if device != CPU and device not in plan.devices and device in pins.values():
        plan = replace(plan, devices=(*plan.devices, device), shares=(*plan.shares, 0))
    fitted = tuple(pin for pin in plan.fitted_pins if model.by_name[pin[0]].index not in tensors)
    return replace(plan, pins=pairs(pins), fitted_pins=fitted)


def move(plan: Plan, selection: Selection, device: str) -> Move:
    """Drop a selection on a device: move homes where the ranges allow it, and pin the rest."""
    model = plan.model
    device = plan.machine[device].name
    stages = selection.whole_stages(model)
    rehomed = _rehome(plan, stages, device) if stages else plan
    tensors = selection.tensors
    remarks = []
    if rehomed is None:
        if behind := [s for s in stages if s < model.layer_count and plan.homes[s] != device]:
            remarks.append(
                f"The KV cache of layers {format_ranges(behind)} stayed behind: llama.cpp gives "
                "each device one unbroken range of layers, with the CPU's first."
            )
    elif model.layer_count not in stages and rehomed.homes[-1] != plan.homes[-1]:
        remarks.append("The output moved along, since it follows the last layer.")
    tied = model.tied_embedding
    # A tied output follows its home only if that moved and no pin holds it.
    if tied and model.layer_count in stages and (rehomed is None or tied.name in plan.pinned):
        tensors |= {tied.index}
    if (lazy := lazy_tensor(plan)) and lazy.index in tensors:
        tensors -= {lazy.index}
        if device != CPU:
            remarks.append(f"{lazy.name} is read from disk and stays on the CPU.")
    if tied and tied.index in tensors:
        remarks.append("The embeddings are tied to the output, so both copies moved.")
    moved = _pin(rehomed or plan, tensors, device, stages if rehomed else frozenset())
    label = f"Move {describe(model, selection)} to {device}"
    return Move(drop_idle_devices(moved, plan), label, " ".join(remarks))
