"""What the probe has measured of this computer, kept for every plan that runs on it."""

import math
import time
from dataclasses import replace
from functools import lru_cache
from typing import Any

from layerdeck.base.json_store import Store
from layerdeck.hardware.computers import MY_COMPUTER
from layerdeck.hardware.machine import CPU, Device, Machine, Origin
from layerdeck.model.shards import file_stamp

_store = Store("probe")
PROBED_FIGURES = {
    "bandwidth": float,
    "link": float,
    "mapped_link": float,
    "layer_microseconds": float,
    "threads": int,
}


def _key(device: Device) -> str:
    return CPU if device.name == CPU else f"{device.name} ({device.description})"


@lru_cache(1)
def _kept(_stamp: object) -> tuple[dict[str, Any], str]:
    """The figures by device, and when they were measured. A new stamp has the file read again."""
    return _store.get("devices", {}), _store.get("date", "")


def _with_figures(device: Device, figures: object) -> Device:
    if not isinstance(figures, dict) or not (
        device.name == CPU or device.origin is Origin.DETECTED
    ):
        return device
    sound = {
        name: kind(value)
        for name, kind in PROBED_FIGURES.items()
        if isinstance(value := figures.get(name), int | float) and 0 < value < math.inf
    }
    return replace(device, **sound)


def _is_this_computer(machine: Machine) -> bool:
    return machine.cpu.origin is Origin.DETECTED or machine.name == MY_COMPUTER


def as_probed(machine: Machine) -> Machine:
    """The machine with the measured figures in place of those that were described or assumed."""
    by_device = _kept(file_stamp(_store.path))[0] if _is_this_computer(machine) else {}
    if not by_device:
        return machine
    cpu, *devices = (_with_figures(d, by_device.get(_key(d))) for d in machine.all)
    return replace(machine, cpu=cpu, devices=tuple(devices))


def probe_date(machine: Machine) -> str:
    """Empty if the estimates for this machine rest on no probe."""
    return _kept(file_stamp(_store.path))[1] if _is_this_computer(machine) else ""


def keep_probed(machine: Machine) -> None:
    """Cards that another build has measured stay as they are."""
    figures = {_key(d): {name: getattr(d, name) for name in PROBED_FIGURES} for d in machine.all}
    with _store.changing() as content:
        content["devices"] = _store.get("devices", {}) | figures
        content["date"] = time.strftime("%Y-%m-%d %H:%M:%S")
