"""The plan file: versioned TOML that a person can read and edit."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layerdeck.base import secrets
from layerdeck.base.errors import InputError
from layerdeck.base.outputs import replaceable_content, save_output
from layerdeck.base.toml_file import Document, dump_document, parse_document, refuse_newer
from layerdeck.base.units import exact_size, format_ranges
from layerdeck.hardware.machine import CPU, Machine
from layerdeck.hardware.records import machine_record
from layerdeck.model.model import Model
from layerdeck.plan.ownership import FIT_SETTINGS, with_given
from layerdeck.plan.plan import FitMark, Pairs, Plan, pairs
from layerdeck.plan.remap import place_on_model
from layerdeck.plan.settings import DEFAULTS, NAMES, Settings

if TYPE_CHECKING:
    from layerdeck.plan.schema import PinTable, PlanFile

VERSION = 3
_HEADING = (
    "# A Layerdeck plan. Each layer is a stage and the output is the last. The homes take\n"
    "# their stages in order; the first ones, if any are left over, are the CPU's.\n"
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


def _settings_record(plan: Plan) -> dict[str, Any]:
    record = {}
    for name in NAMES:
        value = getattr(plan.settings, name)
        if name == "context" or name in plan.given or value != getattr(DEFAULTS, name):
            record[name] = list(value) if isinstance(value, tuple) else value
    return record


def _fit_record(mark: FitMark) -> dict[str, Any]:
    record = {"goal": mark.goal, "placement": mark.placement, "settings": dict(mark.settings)}
    return {key: value for key, value in record.items() if value}


def _with_ownership(plan: Plan, stored: "PlanFile") -> Plan:
    """A setting that the file names is the user's, unless it is still as Fit chose it."""
    chosen = stored.fit.settings
    values = tuple((n, getattr(chosen, n)) for n in FIT_SETTINGS if n in chosen.model_fields_set)
    plan = replace(plan, fit=FitMark(stored.fit.goal, stored.fit.placement, values))
    named = stored.settings.model_fields_set
    return with_given(plan, (n for n in named if (n, getattr(plan.settings, n)) not in values))


def _plan_record(plan: Plan) -> dict[str, Any]:
    homes = zip(plan.devices, plan.shares, strict=True)
    optional = {
        "flags": list(plan.passthrough),
        "left_out": list(plan.left_out),
        "memory_limit": plan.memory_limit is not None and exact_size(plan.memory_limit),
        "homes": [{"device": device, "stages": share} for device, share in homes],
        "pins": _pin_records(plan, plan.hand_pins),
        "fitted_pins": _pin_records(plan, plan.fitted_pins),
        "settings": _settings_record(plan),
        "fit": _fit_record(plan.fit),
        "env": dict(plan.held_env) | dict(plan.env),
        "machine": machine_record(plan.machine),
    }
    return {
        "version": VERSION,
        **({"name": plan.name} if plan.name else {}),
        "model": plan.model.source,
        "layer_count": plan.model.layer_count,
        "cpu_experts": plan.cpu_experts,
        "split_mode": plan.split_mode,
        "pipelining": plan.pipelining,
        **{key: value for key, value in optional.items() if value},
    }


def plan_to_text(plan: Plan) -> str:
    return _HEADING + dump_document(_plan_record(plan))


def holds_secret(plan: Plan) -> bool:
    """Whether the plan's text must be kept from the computer's other users."""
    return secrets.holds_secret(plan_to_text(plan).encode(errors="replace"))


def save_plan(plan: Plan, path: str | Path) -> Path | None:
    """Write the plan in one step, and return the backup if it replaced a file that wasn't ours.

    A binary file or a plan in a newer format is refused and left as it is.
    """
    if replaceable_content(Path(path)):
        refuse_newer(Path(path), "plan", VERSION)
    return save_output(Path(path), plan_to_text(plan), "plan", private=holds_secret(plan))


def named_after(plan: Plan, path: Path) -> Plan:
    """A plan with no name or alias goes by its file's, unless that says no more than its model's.

    The name is never stored, so that a copy of the file is a plan of its own.
    """
    says_nothing = ("plan", plan.model.name.lower(), Path(plan.model.path).stem.lower())
    if plan.name or plan.settings.alias or path.stem.lower() in says_nothing:
        return plan
    return replace(plan, name=path.stem)


def _read_pins(tables: "list[PinTable]") -> dict[str, str]:
    pins: dict[str, str] = {}
    for table in tables:
        for stem in table.tensors:
            names = [f"blk.{layer}.{stem}" for layer in table.layers] or [stem]
            pins |= dict.fromkeys(names, table.device)
    return pins


def _devices_in_use(document: Document, stored: "PlanFile", machine: Machine) -> list[str]:
    """The homes, and after them the devices that hold only pins."""
    devices = []
    for index, home in enumerate(stored.homes):
        with document.at("homes", index, "device"):
            devices.append(machine[home.device].name)
    for key, tables in (("fitted_pins", stored.fitted_pins), ("pins", stored.pins)):
        for index, table in enumerate(tables):
            if table.device != CPU and table.device not in devices:
                with document.at(key, index, "device"):
                    devices.append(machine[table.device].name)
    return devices


def plan_from_text(
    text: str,
    origin: str,
    open_model: Callable[[str], Model],
    check_flags: Callable[[Plan], tuple[Plan, list[str]]] | None = None,
) -> tuple[Plan, list[str]]:
    """The plan, and what had to change if its model is no longer the same.

    `check_flags` gets the finished plan, and returns the one to use with its remarks.
    """
    from layerdeck.hardware.schema import read_machine  # slow to import
    from layerdeck.plan.schema import validate_plan

    document = parse_document(text, origin, "plan", VERSION)
    stored = validate_plan(document)
    machine = read_machine(document, stored.machine)
    with document.at("settings"):
        settings = Settings(**dict(stored.settings))
    devices = _devices_in_use(document, stored, machine)
    shares = [home.stages for home in stored.homes]
    shares += [0] * (len(devices) - len(shares))
    fitted = _read_pins(stored.fitted_pins)
    pins = fitted | _read_pins(stored.pins)

    model = open_model(stored.model)
    layer_count = model.layer_count if stored.layer_count is None else stored.layer_count
    flags = tuple(stored.flags)
    plan = Plan(model, machine, settings=settings, pipelining=stored.pipelining, passthrough=flags)
    plan = replace(plan, name=stored.name.strip(), memory_limit=stored.memory_limit)
    plan = replace(plan, left_out=tuple(stored.left_out))
    with document.at("env"):
        plan = replace(plan, env=pairs(stored.env))
    with document.at("split_mode"):
        plan = replace(plan, split_mode=stored.split_mode)
    with document.at("homes"):
        if sum(shares) > layer_count + 1:
            raise InputError(f"they hold {sum(shares)} stages of {layer_count + 1}.")
        plan = replace(plan, devices=tuple(devices), shares=(0,) * len(devices))
    slider = min(stored.cpu_experts, layer_count)
    plan, changes = place_on_model(plan, layer_count, shares, slider, pins)
    plan = _with_ownership(replace(plan, fitted_pins=pairs(fitted)), stored)
    if check_flags:
        with document.at("flags"):
            plan, remarks = check_flags(plan)
        changes += remarks
    return plan, changes
