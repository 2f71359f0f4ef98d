"""The plan file: versioned TOML that a person can read and edit."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from layerdeck.base.errors import InputError
from layerdeck.base.files import write_atomically
from layerdeck.base.toml_file import (
    Table,
    as_count,
    as_text,
    as_texts,
    dump_document,
    parse_document,
    parse_switch,
    refuse_newer,
)
from layerdeck.base.units import format_ranges, parse_ranges
from layerdeck.hardware.machine import CPU
from layerdeck.hardware.records import as_device_name, machine_record, read_machine
from layerdeck.model.model import Model
from layerdeck.plan.plan import Pairs, Plan, pairs
from layerdeck.plan.remap import place_on_model
from layerdeck.plan.settings import DEFAULTS, NAMES, Settings, parse_setting

VERSION = 1
_KEYS = (
    *("version", "model", "layer_count", "cpu_experts", "split_mode", "pipelining", "flags"),
    *("homes", "pins", "fitted_pins", "settings", "env", "machine"),
)


def _pin_records(plan: Plan, pins: Pairs) -> list[dict[str, Any]]:
    layers_by_stem: dict[tuple[str, str], set[int]] = defaultdict(set)
    stems: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, device in pins:
        tensor = plan.model.by_name[name]
        if tensor.layer is not None and name.startswith("blk."):
            layers_by_stem[device, tensor.stem].add(tensor.layer)
        else:
            stems[device, ""].append(name)
    for (device, stem), layers in layers_by_stem.items():
        stems[device, format_ranges(layers)].append(stem)
    return [
        {"device": device, **({"layers": layers} if layers else {}), "tensors": names}
        for (device, layers), names in stems.items()
    ]


def plan_to_text(plan: Plan) -> str:
    changed = {
        name: getattr(plan.settings, name)
        for name in NAMES
        if name == "context" or getattr(plan.settings, name) != getattr(DEFAULTS, name)
    }
    homes = zip(plan.devices, plan.shares, strict=True)
    optional = {
        "flags": list(plan.passthrough),
        "homes": [{"device": device, "slots": share} for device, share in homes],
        "pins": _pin_records(plan, plan.hand_pins),
        "fitted_pins": _pin_records(plan, plan.fitted_pins),
        "settings": changed,
        "env": dict(plan.env),
        "machine": machine_record(plan.machine),
    }
    record = {
        "version": VERSION,
        "model": plan.model.source,
        "layer_count": plan.model.layer_count,
        "cpu_experts": plan.cpu_experts,
        "split_mode": plan.split_mode,
        "pipelining": plan.pipelining,
        **{key: value for key, value in optional.items() if value},
    }
    heading = (
        "# A Layerdeck plan. Each layer has a slot and the output has the last. The homes take\n"
        "# their slots in order; the first ones, if any are left over, are the CPU's.\n"
    )
    return heading + dump_document(record)


def save_plan(plan: Plan, path: str | Path) -> None:
    """Write the plan in one step. A file in a newer format is refused and left as it is."""
    refuse_newer(Path(path), "plan", VERSION)
    write_atomically(Path(path), plan_to_text(plan))


def _read_settings(table: Table) -> Settings:
    table.allow(NAMES)
    values: dict[str, Any] = {
        name: table.need(name, partial(parse_setting, name)) for name in NAMES if name in table
    }
    return Settings(**values)


def _read_pins(root: Table, key: str, devices: list[str]) -> dict[str, str]:
    pins: dict[str, str] = {}
    for table in root.tables(key):
        table.allow(("device", "layers", "tensors"))
        device = table.need("device", as_device_name)
        if device != CPU and device not in devices:
            devices.append(device)
        layers = table.get("layers", lambda value: parse_ranges(str(value)), list[int]())
        for stem in table.need("tensors", as_texts):
            pins |= dict.fromkeys([f"blk.{layer}.{stem}" for layer in layers] or [stem], device)
    return pins


def plan_from_text(
    text: str, origin: str, open_model: Callable[[str], Model]
) -> tuple[Plan, list[str]]:
    """The plan, and what had to change if its model is no longer the same."""
    root = parse_document(text, origin, "plan", VERSION)
    root.allow(_KEYS)
    machine = read_machine(root.table("machine"))
    settings = _read_settings(root.table("settings"))
    devices, shares = [], []
    for table in root.tables("homes"):
        table.allow(("device", "slots"))
        devices.append(table.need("device", lambda name: machine[as_device_name(name)].name))
        shares.append(table.need("slots", as_count))
    fitted = _read_pins(root, "fitted_pins", devices)
    pins = fitted | _read_pins(root, "pins", devices)
    shares += [0] * (len(devices) - len(shares))
    slider = root.get("cpu_experts", as_count, 0)
    split_mode = root.get("split_mode", as_text, "layer").lower()
    pipelining = root.get("pipelining", parse_switch, True)
    flags: tuple[str, ...] = root.get("flags", as_texts, ())
    env = pairs({name: str(value) for name, value in root.table("env").raw.items()})

    model = open_model(root.need("model", as_text))
    layer_count = root.get("layer_count", as_count, model.layer_count)
    plan = Plan(model, machine, settings=settings, pipelining=pipelining, passthrough=flags)
    with root.at("env"):
        plan = replace(plan, env=env)
    with root.at("split_mode"):
        plan = replace(plan, split_mode=split_mode)
    with root.at("homes"):
        if sum(shares) > layer_count + 1:
            raise InputError(f"the homes hold {sum(shares)} slots of {layer_count + 1}.")
        plan = replace(plan, devices=tuple(devices), shares=(0,) * len(devices))
    plan, changes = place_on_model(plan, layer_count, shares, min(slider, layer_count), pins)
    return replace(plan, fitted_pins=pairs(fitted)), changes
