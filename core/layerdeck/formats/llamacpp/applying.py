"""Lays llama-server's flags over a plan."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import zip_longest

from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.parse import Flags
from layerdeck.formats.llamacpp.repairs import Harmless, left_out
from layerdeck.hardware.machine import Machine
from layerdeck.model.model import Model
from layerdeck.plan.compile import compile_plan, split_ratio
from layerdeck.plan.edits import settle_flags
from layerdeck.plan.ownership import with_given
from layerdeck.plan.placement import place
from layerdeck.plan.plan import Plan, pairs
from layerdeck.plan.resolve import resolve
from layerdeck.plan.rules import rule_remarks
from layerdeck.plan.settings import LOOPBACK
from layerdeck.plan.spec import LoadSpec


@dataclass(frozen=True)
class Applied:
    plan: Plan
    spec: LoadSpec  # as the sources gave it, with their rules in their order
    remarks: list[str]


def without_address(imported: Flags) -> Flags:
    """Text that the user didn't type opens no address but loopback."""
    settings = dict(imported.settings)
    host = settings.pop("host", LOOPBACK)
    if host == LOOPBACK:
        return imported
    remark = f"Dropped --host {host}: exports listen on {LOOPBACK} unless you give it yourself."
    return replace(imported, settings=settings, repairs=[*imported.repairs, Harmless(remark)])


def _mend_buffers(spec: LoadSpec, machine: Machine, remarks: list[str]) -> LoadSpec:
    rules = []
    for rule in spec.overrides:
        device = machine.find(re.sub(r"(?i)^RPC\[", "RPC0[", rule.buffer))
        if device and device.buffer != rule.buffer:
            remarks.append(f"Read the buffer {rule.buffer} as {device.buffer}, its exact name.")
        rules.append(replace(rule, buffer=device.buffer) if device else rule)
    return replace(spec, overrides=tuple(rules))


def _without_token(spec: LoadSpec, remarks: list[str]) -> LoadSpec:
    groups = flags.group_flags(spec.passthrough)
    kept = replace(
        spec,
        passthrough=flags.join_groups(g for g in groups if flags.long_name(g[0]) != "--hf-token"),
        env=tuple((name, value) for name, value in spec.env if name != "HF_TOKEN"),
    )
    if kept != spec:
        remarks.append("Dropped the Hugging Face token, which is never stored in a plan.")
    return kept


def _with_pins_as_before(plan: Plan, base: Plan) -> Plan:
    """A load knows only rules, so it forgets whose each pin was, and those that move nothing."""
    devices = place(plan).devices
    idle = {
        name: device
        for name, device in base.hand_pins
        if devices[plan.model.by_name[name].index] == device
    }
    fitted = tuple(pin for pin in plan.pins if pin not in base.hand_pins)
    return replace(plan, pins=pairs(idle | dict(plan.pins)), fitted_pins=fitted)


def _tensor_split_remarks(spec: LoadSpec, plan: Plan) -> list[str]:
    typed, kept = spec.tensor_split[: len(plan.devices)], split_ratio(plan)
    if plan.split_mode != "tensor" or not any(typed) or not any(kept):
        return []
    pairs = zip_longest(typed, kept, fillvalue=0)
    if all(math.isclose(a / sum(typed), b / sum(kept)) for a, b in pairs):
        return []
    return [f"Read -ts as {','.join(map(str, kept))}, the nearest split that a plan keeps."]


def apply_flags(
    layers: Iterable[Flags], model: Model, machine: Machine, base: Plan | None = None
) -> Applied:
    """Lay sources of flags over a plan, or over llama-server's defaults. Later ones win."""
    layers = list(layers)
    remarks = [repair for layer in layers for repair in layer.repairs]
    spec = replace(compile_plan(base), settings=base.settings, env=base.env) if base else LoadSpec()
    for layer in layers:
        spec = layer.over(spec)
    spec = _without_token(_mend_buffers(spec, machine, remarks), remarks)
    if any(layer.overrides for layer in layers):
        remarks += rule_remarks(spec.overrides, model)
    if base and not any(layer.placement for layer in layers):
        plan = replace(base, settings=spec.settings, passthrough=spec.passthrough, env=spec.env)
    else:
        plan = resolve(spec, model, machine)
        if any(spec.tensor_split[len(plan.devices) :]) and spec.split_mode != "none":
            remarks.append(f"-ts has more shares than the {len(plan.devices)} devices in use.")
        remarks += _tensor_split_remarks(spec, plan)
    if base:
        plan = replace(
            plan, held_env=base.held_env, left_out=base.left_out, memory_limit=base.memory_limit
        )
        plan = replace(plan, fit=base.fit, given=base.given)
        given = {key for layer in layers for key in layer.placement}
        if given and "overrides" not in given and base.fitted_pins:
            plan = _with_pins_as_before(plan, base)
    for layer in layers:
        plan = with_given(settle_flags(plan, layer.given), layer.settings)
        parts = tuple(dict.fromkeys((*plan.left_out, *left_out(layer.repairs))))
        limit = plan.memory_limit if layer.memory_limit is None else layer.memory_limit
        plan = replace(plan, left_out=parts, memory_limit=limit)
    return Applied(plan, spec, list(dict.fromkeys(remarks)))
