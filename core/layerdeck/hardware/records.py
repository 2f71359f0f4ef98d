"""How a machine is written in plan files and profiles."""

from typing import Any

from layerdeck.base.units import exact_size
from layerdeck.hardware.machine import Device, Machine


def _device_record(device: Device) -> dict[str, Any]:
    record: dict[str, Any] = {"name": device.name, "memory": exact_size(device.capacity)}
    optional = {
        "description": device.description,
        "origin": device.origin.value,
        "headroom": None if device.headroom is None else exact_size(device.headroom),
        "overhead": device.overhead and exact_size(device.overhead),
        "bandwidth": device.bandwidth,
        "integrated": device.integrated,
        "carve_out": device.carve_out and exact_size(device.carve_out),
        "endpoint": device.endpoint,
        "remote_index": device.remote_index,
        "link": device.link,
        "mapped_link": device.mapped_link,
        "layer_microseconds": device.layer_microseconds,
        "threads": device.threads,
    }
    return record | {key: value for key, value in optional.items() if value}


def _device_records(machine: Machine) -> list[dict[str, Any]]:
    return [_device_record(device) for device in machine.all]


def machine_record(machine: Machine) -> dict[str, Any]:
    record: dict[str, Any] = {"name": machine.name, "devices": _device_records(machine)}
    if machine.seen_with:
        record["seen_with"] = dict(machine.seen_with)
    if machine.whole:
        record["all_devices"] = _device_records(machine.whole)
    return record
