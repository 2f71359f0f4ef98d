"""The answer to "What is your hardware?": a first guess at it, and keeping it."""

from dataclasses import replace

import psutil

from layerdeck.base.json_store import preferences
from layerdeck.base.units import GIB
from layerdeck.hardware import adapters, catalogue, computers
from layerdeck.hardware.computers import MY_COMPUTER, Description, RamType, Whole
from layerdeck.hardware.machine import Device, Machine, Origin
from layerdeck.hardware.profiles import profile_names, save_profile
from layerdeck.speed.bandwidth import nominal_host_bandwidth

_ASKED_KEY = "hardware_asked"
_RESERVED_BY_FIRMWARE = 0.04  # The system reports up to this share less RAM than was bought.
_SIGNS_OF_WHOLE = {"8060S": "Strix Halo", "8050S": "Strix Halo", "GB10": "DGX Spark"}


def should_ask() -> bool:
    return not preferences.get(_ASKED_KEY, False) and (
        preferences.get("profile", "") not in profile_names()
    )


def stop_asking() -> None:
    preferences.set(_ASKED_KEY, True)


def keep(machine: Machine) -> None:
    save_profile(machine)
    stop_asking()


def _ram_gib() -> int:
    total = psutil.virtual_memory().total / GIB
    bought = (s for s in computers.RAM_SIZES if s * (1 - _RESERVED_BY_FIRMWARE) <= total <= s)
    return next(bought, max(int(total), 1))


def _whole(descriptions: list[str]) -> Whole | None:
    titles = [t for sign, t in _SIGNS_OF_WHOLE.items() if any(sign in d for d in descriptions)]
    for whole in computers.whole_computers():
        if whole.title in descriptions or whole.title.startswith(tuple(titles)):
            return whole
    return None


def _likely_ram() -> RamType:
    """Reading a module's type takes an administrator, so it is guessed from the measured speed."""
    speed = nominal_host_bandwidth()
    usual = [ram for ram in computers.ram_types() if "2 channels" in ram.title]
    return min(usual, key=lambda ram: abs(ram.bandwidth - speed))


def guess(detected: Machine) -> Description:
    """This is slow. Cards that no build drives yet are looked up by the system's name for them."""
    listed = adapters.adapters()
    names = [one.description for one in listed] + [one.description for one in detected.devices]
    whole = _whole(names)
    cards: list[catalogue.Entry | Device] = list(detected.devices)
    for adapter in () if cards else listed:
        entry = catalogue.look_up(adapter.description, adapter.memory)
        if entry is None and adapter.memory >= 3 * GIB:
            title = adapter.description or f"{adapter.vendor} GPU"
            entry = catalogue.Entry(title, "Vulkan0", round(adapter.memory / GIB, 1), 0)
        if entry and not whole and not catalogue.is_integrated(adapter.description):
            cards.append(entry)
    return Description(_ram_gib(), whole or _likely_ram(), tuple(cards))


def refreshed(machine: Machine, detected: Machine) -> Machine:
    """The user's own computer, with the memory that is free on its cards now."""
    if machine.name != MY_COMPUTER:
        return machine
    for device in machine.devices:
        now = detected.find(device.name)
        if now and device.origin is Origin.DETECTED and now.description == device.description:
            machine = machine.with_device(
                replace(device, capacity=now.capacity, overhead=now.overhead)
            )
    return machine


def summary(machine: Machine) -> str:
    """Such as 'RTX 3090, 64 GiB of DDR5-5600, 2 channels'."""
    parts = [device.description or device.name for device in machine.devices]
    cpu = machine.cpu
    ram = cpu.description if cpu.virtual else f"{cpu.capacity / GIB:.0f} GiB of free RAM"
    return ", ".join([*parts, ram or f"{cpu.capacity / GIB:.0f} GiB of RAM"])
