"""LoadSpec to Plan: what llama.cpp would do with any devices, split and rules.

Mirrors llama.cpp: llama_prepare_model_devices; llama-model.cpp: llama_model_base::load_tensors
"""

from collections.abc import Sequence
from dataclasses import replace

from layerdeck.base.errors import InputError
from layerdeck.hardware.machine import CPU, Machine
from layerdeck.model.model import Model
from layerdeck.plan.compile import largest_slider, needed_pins
from layerdeck.plan.plan import Plan, pairs
from layerdeck.plan.regex import find_matches
from layerdeck.plan.shares import split_stages
from layerdeck.plan.spec import MAX_OVERRIDES, LoadSpec, Override


def _devices(spec: LoadSpec, machine: Machine) -> tuple[str, ...]:
    if spec.devices is None:
        devices = machine.default_order()
    else:
        devices = tuple(machine[name].name for name in spec.devices)
    if spec.split_mode != "none" or not devices:
        return devices
    if spec.main_gpu >= len(devices):
        raise InputError(f"--main-gpu is {spec.main_gpu}, but only {len(devices)} devices exist.")
    return () if spec.main_gpu < 0 else (devices[spec.main_gpu],)


def rule_matches(rules: Sequence[Override], model: Model) -> list[list[int]]:
    """For each rule, the indices of the tensors whose names it is found in."""
    if len(rules) > MAX_OVERRIDES:
        raise InputError(f"llama.cpp takes at most {MAX_OVERRIDES:,} override rules.")
    names = tuple(tensor.name for tensor in model.tensors)
    return [find_matches(rule.pattern, names) for rule in rules]


def _overridden(spec: LoadSpec, plan: Plan) -> dict[str, str]:
    targets: dict[str, str] = {}
    for rule, matches in zip(spec.overrides, rule_matches(spec.overrides, plan.model), strict=True):
        device = plan.machine.find(rule.buffer)
        if device is None:
            offered = ", ".join(d.buffer for d in plan.machine.all)
            raise InputError(f"Unknown buffer {rule.buffer!r} in an override; there are {offered}.")
        for tensor in (plan.model.tensors[index] for index in matches):
            if tensor.unused or tensor.name in targets:
                continue
            if device.name != CPU and device.name not in plan.devices:
                raise InputError(
                    f"An override sends {tensor.name} to {device.name}, which is not in the "
                    "device list, so llama.cpp would abort; add it to -dev."
                )
            targets[tensor.name] = device.name
    return targets


def explain(plan: Plan, preferred_slider: int | None = None) -> Plan:
    """Restate a placement by homes first, then the largest slider value, and pins last."""
    slider = largest_slider(plan)
    pins = needed_pins(plan, slider)
    if preferred_slider is not None:
        preferred_slider = min(preferred_slider, plan.model.layer_count)
        if len(preferred_pins := needed_pins(plan, preferred_slider)) <= len(pins):
            slider, pins = preferred_slider, preferred_pins
    return replace(plan, cpu_experts=slider, pins=pairs(pins))


def resolve(spec: LoadSpec, model: Model, machine: Machine) -> Plan:
    devices = _devices(spec, machine)
    stages = model.layer_count + 1
    count = stages if spec.n_gpu_layers < 0 else min(spec.n_gpu_layers, stages)
    weights = [*spec.tensor_split, *[0.0] * len(devices)][: len(devices)]
    if not any(weights) and spec.split_mode == "tensor":
        weights = [1.0] * len(devices)  # Here the engine doesn't look at free memory.
    elif not any(weights):
        # A Hexagon session reports no memory, so the engine takes each for the size of the host.
        weights = [machine[CPU if name.startswith("HTP") else name].capacity for name in devices]
    plan = Plan(
        model,
        machine,
        devices,
        split_stages(count, weights),
        split_mode="layer" if spec.split_mode == "none" else spec.split_mode,
        settings=spec.settings,
        passthrough=spec.passthrough,
        env=spec.env,
    )
    if not spec.overrides:
        return plan
    plan = replace(plan, pins=pairs(_overridden(spec, plan)))
    typed = [rule.cpu_experts for rule in spec.overrides if rule.cpu_experts is not None]
    plan = explain(plan, max(typed) if typed and model.is_moe else None)
    return replace(plan, pipelining=len(devices) < 2 or bool(needed_pins(plan, 0)))
