"""Figures as the JSON of the command line."""

from collections.abc import Iterable
from typing import Any

from layerdeck.formats.llamacpp.arguments import plan_arguments
from layerdeck.hardware.buffers import Buffer, device_of
from layerdeck.hardware.machine import CPU, Device
from layerdeck.memory.figures import Figures, Usage
from layerdeck.memory.notes import Note
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.placement import place
from layerdeck.speed.prediction import Prediction


def device_record(device: Device) -> dict[str, Any]:
    return {
        "name": device.name,
        "kind": device.kind,
        "capacity": device.capacity,
        "headroom": device.reserve,
        "overhead": device.overhead,
        "description": device.description,
        "virtual": device.virtual,
    }


def _usage_record(usage: Usage, figures: Figures) -> dict[str, Any]:
    return device_record(usage.device) | {
        "used": usage.used,
        "shared": usage.shared,
        "may_grow": figures.may_grow if usage.device.name == CPU else 0,
        "fits": usage.has_room,
    }


def buffer_record(buffer: Buffer) -> dict[str, Any]:
    keys = ("name", "device", "weights", "context", "compute")
    record = {key: getattr(buffer, key) for key in keys} | {"owner": buffer.owner.value}
    if buffer.chunks is not None:
        record |= {"chunks": list(buffer.chunks), "context_chunks": list(buffer.context_chunks)}
    return record


def tensor_devices(figures: Figures) -> dict[str, str | None]:
    """The engine's own word where there is one. Of several copies, the input's is shown."""
    plan = figures.plan
    planned = zip(plan.model.by_name, place(plan).devices, strict=True)
    if not figures.tensor_buffers:
        return dict(planned)
    names = {name for held in figures.tensor_buffers.values() for name in held}
    owner = {name: device_of(name, plan.machine) for name in names}
    devices: dict[str, str | None] = {}
    for tensor, expected in planned:
        holders = [owner[name] for name in figures.tensor_buffers.get(tensor, ())]
        devices[tensor] = expected if expected in holders else next(iter(holders), None)
    return devices


def report(figures: Figures, notes: Iterable[Note]) -> dict[str, Any]:
    plan = figures.plan
    usages = sorted(figures.usage.values(), key=lambda usage: usage.device.name == CPU)
    return {
        "figures": figures.certainty.value,
        "verdict": figures.verdict.value,
        "unsized": list(figures.unsized),
        "sized_by": figures.sized_by.path or "built-in",
        "buffers": [buffer_record(buffer) for buffer in figures.buffers],
        "devices": [_usage_record(usage, figures) for usage in usages],
        "layers": list(plan.homes[:-1]),
        "output": place(plan).output,
        "cpu_experts": plan.cpu_experts,
        "tensors": tensor_devices(figures),
        "args": plan_arguments(figures.plan_to_run, figures.build.dialect).words,
        "env": dict(compile_plan(plan).env),
        "notes": [{"level": note.level, "text": note.text} for note in notes],
    }


def speed_record(prediction: Prediction) -> dict[str, Any]:
    return {
        "speed": prediction.speed._asdict(),
        "prompt_speed": prediction.prompt_speed,
        "token_seconds": prediction.parts._asdict(),
    }
