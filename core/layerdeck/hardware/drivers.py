"""Joins the devices that a build lists with what their drivers say of them."""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace

from layerdeck.base.units import GIB, MIB
from layerdeck.hardware import adapters, backends
from layerdeck.hardware.adapters import Adapter
from layerdeck.hardware.machine import Device

_SAME_SIZE = 0.05
_LEAST_CARVE_OUT = GIB  # A smaller one is only the display's.
_VENDOR_WORDS = {
    adapters.NVIDIA: r"NVIDIA|GeForce|Tesla|Quadro",
    adapters.AMD: r"AMD|Radeon|Instinct",
    adapters.INTEL: r"Intel",
}


def _is_of_vendor(device: Device, adapter: Adapter) -> bool:
    words = _VENDOR_WORDS.get(adapter.vendor)
    return words is not None and re.search(words, device.description) is not None


def _may_be(device: Device, adapter: Adapter) -> bool:
    """The numbers differ between a build and a driver, so they go by name, or else by size."""
    if adapter.description and device.description.split(" (")[0] == adapter.description:
        return True
    if adapter.vendor == adapters.NVIDIA or device.integrated:
        return False
    total = device.capacity + device.overhead
    return _is_of_vendor(device, adapter) and abs(adapter.memory - total) <= _SAME_SIZE * total


def adapters_of(devices: Sequence[Device]) -> dict[str, Adapter]:
    """By the device's name. Of cards that can't be told apart, each is taken for the fullest."""
    local = [d for d in devices if d.kind == "gpu" and not d.endpoint]
    listed = adapters.adapters() if local else []
    found = {}
    for device in local:
        alike = [adapter for adapter in listed if _may_be(device, adapter)]
        if not alike and device.integrated:
            unclaimed = (a for a in listed if not any(_may_be(other, a) for other in local))
            alike = [adapter for adapter in unclaimed if _is_of_vendor(device, adapter)]
            alike = alike if len(alike) == 1 else []
        twins = [other for other in local if other.description == device.description]
        # CUDA and NVML both list equal cards in the order of their slots.
        if device.name.startswith("CUDA") and len(twins) == len(alike):
            found[device.name] = alike[twins.index(device)]
        elif alike:
            found[device.name] = min(alike, key=lambda adapter: adapter.free or 0)
    return found


def free_by_driver(devices: Sequence[Device]) -> dict[str, int]:
    """For the cards with memory of their own, as far as the system tells it."""
    cards = [device for device in devices if not device.shares_host_memory]
    return {name: a.free for name, a in adapters_of(cards).items() if a.free is not None}


def _build_overlooks_other_programs(device: Device) -> bool:
    """Windows and ROCm report a budget for one process. Intel's driver may hide others' use."""
    if device.kind != "gpu" or device.endpoint or device.shares_host_memory:
        return False
    is_intel = re.search(_VENDOR_WORDS[adapters.INTEL], device.description) is not None
    return sys.platform == "win32" or device.backend is backends.ROCM or is_intel


def _as_driven(device: Device, adapter: Adapter | None) -> Device:
    if adapter and device.integrated:
        is_carved = adapter.vendor == adapters.AMD and adapter.memory >= _LEAST_CARVE_OUT
        return replace(device, carve_out=adapter.memory // MIB * MIB if is_carved else 0)
    if adapter is None or adapter.free is None:
        return replace(device, is_budget=_build_overlooks_other_programs(device))
    if adapter.free >= device.capacity:
        return device
    # The build's figure was only a budget for its process, as on Windows and under ROCm.
    free = max(adapter.free - device.backend.overhead, 0) // MIB * MIB
    return replace(device, capacity=free, overhead=device.capacity + device.overhead - free)


def as_driven(devices: Sequence[Device]) -> tuple[Device, ...]:
    """With the lower of the two figures for free memory, and with any firmware carve-out."""
    known = adapters_of(devices)
    return tuple(_as_driven(device, known.get(device.name)) for device in devices)
