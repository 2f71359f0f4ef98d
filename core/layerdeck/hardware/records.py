"""How a machine is written in plan files and profiles."""

from typing import Any

from layerdeck.base.errors import InputError
from layerdeck.base.toml_file import Table, as_count, as_number, as_size, as_text, parse_switch
from layerdeck.base.units import exact_size
from layerdeck.hardware.backends import identify
from layerdeck.hardware.machine import Device, Machine, Origin, check_endpoint, described

_DEVICE_KEYS = (
    *("name", "memory", "description", "origin", "headroom", "overhead"),
    *("bandwidth", "integrated", "endpoint", "remote_index"),
)


def _device_record(device: Device) -> dict[str, Any]:
    record: dict[str, Any] = {"name": device.name, "memory": exact_size(device.capacity)}
    optional = {
        "description": device.description,
        "origin": device.origin.value,
        "headroom": None if device.headroom is None else exact_size(device.headroom),
        "overhead": device.overhead and exact_size(device.overhead),
        "bandwidth": device.bandwidth,
        "integrated": device.integrated,
        "endpoint": device.endpoint,
        "remote_index": device.remote_index,
    }
    return record | {key: value for key, value in optional.items() if value}


def machine_record(machine: Machine) -> dict[str, Any]:
    return {"name": machine.name, "devices": [_device_record(device) for device in machine.all]}


def as_device_name(value: object) -> str:
    return identify(as_text(value))[0]


def _as_origin(value: object) -> Origin:
    choices = [origin.value for origin in Origin]
    if str(value).lower() not in choices:
        raise InputError(f"origin is one of {', '.join(choices)}, not {value!r}.")
    return Origin(str(value).lower())


def _read_device(table: Table) -> Device:
    table.allow(_DEVICE_KEYS)
    return Device(
        name=table.need("name", as_device_name),
        capacity=table.need("memory", as_size),
        description=table.get("description", as_text, ""),
        origin=table.get("origin", _as_origin, Origin.VIRTUAL),
        headroom=table.get("headroom", as_size, None),
        overhead=table.get("overhead", as_size, 0),
        bandwidth=table.get("bandwidth", as_number, 0.0),
        integrated=table.get("integrated", parse_switch, False),
        endpoint=table.get("endpoint", lambda value: check_endpoint(as_text(value)), ""),
        remote_index=table.get("remote_index", as_count, 0),
    )


def read_machine(table: Table) -> Machine:
    table.allow(("name", "devices"))
    devices = [_read_device(entry) for entry in table.tables("devices")]
    name = table.get("name", as_text, "")
    with table.at("devices"):
        return described(devices, name)
