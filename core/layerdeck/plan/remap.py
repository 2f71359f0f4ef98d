"""Carries a plan over to another machine or another quant, and says what changed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from layerdeck.base.units import format_size, plural
from layerdeck.hardware.binding import bindings
from layerdeck.hardware.machine import CPU, Machine, Origin
from layerdeck.hardware.visibility import as_seen
from layerdeck.model.model import Model
from layerdeck.plan.edits import MODEL_FLAGS, new_plan, settle_flags
from layerdeck.plan.ownership import with_mark_carried
from layerdeck.plan.plan import Plan, pairs
from layerdeck.plan.shares import split_stages

_FUSED, _SEPARATE = "ffn_gate_up_exps", ("ffn_gate_exps", "ffn_up_exps")


class Remapped(NamedTuple):
    plan: Plan
    changes: list[str]  # sentences for the user


def _counterparts(name: str, model: Model) -> list[str]:
    """Quants of one model differ in whether the experts' gate and up are one tensor."""
    if name in model.by_name:
        return [name]
    spellings = [name.replace(_FUSED, part) for part in _SEPARATE]
    spellings += [name.replace(part, _FUSED) for part in _SEPARATE]
    return [spelling for spelling in spellings if spelling in model.by_name]


def place_on_model(
    blank: Plan, layer_count: int, shares: Sequence[int], slider: int, pins: Mapping[str, str]
) -> Remapped:
    """Give a plan the placement that was made for a model of `layer_count` layers."""
    model, changes = blank.model, []
    if layer_count != model.layer_count:
        scale = (model.layer_count + 1) / (layer_count + 1)
        shares = split_stages(round(sum(shares) * scale), shares)
        if layer_count != model.block_count:  # A loop's repeats have no experts of their own.
            slider = round(slider * model.layer_count / max(layer_count, 1))
        changes.append(
            f"The plan was made for {layer_count} layers and this model has {model.layer_count}, "
            "so its layer ranges were scaled."
        )
    found = {name: _counterparts(name, model) for name in pins}
    if lost := [name for name, names in found.items() if not names]:
        changes.append(f"Dropped {plural(len(lost), 'pin')} on missing tensors, such as {lost[0]}.")
    if renamed := [name for name, names in found.items() if names and names != [name]]:
        changes.append(f"Moved {plural(len(renamed), 'pin')} between fused and separate experts.")
    kept = {new: pins[old] for old, names in found.items() for new in names}
    placed = replace(blank, shares=tuple(shares), cpu_experts=slider, pins=pairs(kept))
    return Remapped(placed, changes)


def with_model(plan: Plan, model: Model) -> Remapped:
    blank = replace(plan, model=model, shares=(0,) * len(plan.devices), cpu_experts=0, pins=())
    moved, changes = place_on_model(
        blank, plan.model.layer_count, plan.shares, plan.cpu_experts, plan.pinned
    )
    if model.nbytes != plan.model.nbytes:
        sizes = f"{format_size(model.nbytes)} instead of {format_size(plan.model.nbytes)}"
        changes.insert(0, f"The weights are {sizes}.")
    moved = settle_flags(moved, MODEL_FLAGS)  # the user has chosen this one
    return Remapped(with_mark_carried(replace(moved, fitted_pins=plan.fitted_pins), plan), changes)


def _device_map(plan: Plan, machine: Machine) -> dict[str, str]:
    """A device goes to the same model, or else to its namesake, or else to a spare one."""
    same = bindings(plan.listed, machine.devices)
    mapping = {name: device.name for name, device in same.items()}
    preferred = machine.default_order()
    for old in (old for old in plan.listed if old.name not in mapping):
        is_offered = old.name in preferred or (old.name in machine.names and old.integrated)
        if is_offered and old.name not in mapping.values():
            mapping[old.name] = old.name
    spare = [device for device in machine.devices if device.name not in mapping.values()]
    spare.sort(key=lambda device: device.name not in preferred)
    for old in plan.listed:
        if old.name not in mapping and spare:
            new = next((device for device in spare if device.kind == old.kind), spare[0])
            spare.remove(new)
            mapping[old.name] = new.name
    # A device with no replacement hands its layers to a neighbour, so the ranges stay unbroken.
    neighbour = next((mapping[name] for name in plan.devices if name in mapping), CPU)
    for name in plan.devices:
        neighbour = mapping.setdefault(name, neighbour)
    return mapping


def with_machine(plan: Plan, machine: Machine) -> Remapped:
    machine = as_seen(machine, dict(plan.env))
    guesses = {d.name: d.capacity for d in plan.machine.devices if d.origin is Origin.ASSUMED}
    for new in machine.devices:
        if new.origin is Origin.ASSUMED and guesses.get(new.name, new.capacity) != new.capacity:
            machine = machine.with_device(replace(new, origin=Origin.VIRTUAL))  # the user's size
    if not plan.machine.devices and machine.devices:
        fresh = new_plan(plan.model, machine)
        moved = replace(plan, machine=machine, devices=fresh.devices, shares=fresh.shares)
        change = f"The layers went from the CPU to {', '.join(fresh.devices)}."
        return Remapped(with_mark_carried(moved, plan), [change])
    mapping = _device_map(plan, machine) | {CPU: CPU}
    shares: dict[str, int] = {}
    changes = []
    for old, share in zip(plan.listed, plan.shares, strict=True):
        new = machine[mapping[old.name]]
        if new.name != CPU:
            shares[new.name] = shares.get(new.name, 0) + share
        if new.name != old.name:
            changes.append(f"What was on {old.name} is now on {new.name}.")
        elif new.capacity != old.capacity:
            sizes = f"{format_size(new.capacity)} instead of {format_size(old.capacity)}"
            changes.append(f"{new.name} has {sizes}.")
    moved = replace(
        plan,
        machine=machine,
        devices=tuple(shares),
        shares=tuple(shares.values()),
        pins=tuple((name, mapping[device]) for name, device in plan.pins),
        fitted_pins=tuple((name, mapping[device]) for name, device in plan.fitted_pins),
    )
    return Remapped(with_mark_carried(moved, plan), changes)


def on_real_devices(plan: Plan, here: Machine) -> Remapped:
    """The plan under the names that a build gives its cards. Their described sizes stay."""
    local = [device for device in plan.machine.devices if not device.endpoint]
    renamed = {n: r for n, r in bindings(local, here.devices).items() if r.name != n}
    taken = {device.name for device in renamed.values()}
    if not renamed.keys() & plan.devices or taken & (set(plan.machine.names) - renamed.keys()):
        return Remapped(plan, [])
    devices = (
        replace(device, name=renamed[device.name].name) if device.name in renamed else device
        for device in plan.machine.devices
    )
    moved = with_machine(plan, replace(plan.machine, devices=tuple(devices))).plan
    said = (
        f"{real.description} is {real.name} in this build, not {name}."
        for name, real in renamed.items()
    )
    return Remapped(moved, list(said))


def with_every_card(plan: Plan) -> Plan:
    """The plan without the variables that hide cards, and its layers shared out anew."""
    env = {name: value for name, value in plan.env if (name, value) not in plan.machine.seen_with}
    fresh = new_plan(plan.model, as_seen(plan.machine, env), plan.settings)
    plan = replace(plan, pins=(), pipelining=True, split_mode="layer", env=pairs(env))
    return replace(plan, machine=fresh.machine, devices=fresh.devices, shares=fresh.shares)
