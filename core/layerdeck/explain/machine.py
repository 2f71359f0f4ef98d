"""Rebuilds the machine that a log was written on."""

from collections.abc import Callable
from dataclasses import replace

from layerdeck.base.units import MIB, format_size
from layerdeck.explain.account import (
    TooLittleError,
    free_memory,
    logged_buffers,
    shortage_of,
)
from layerdeck.formats.llamacpp.server_log.starts import Start
from layerdeck.hardware import backends, hexagon
from layerdeck.hardware.machine import CPU, Device, Machine, Origin

NO_MACHINE = Machine(Device(CPU, 0))
_DRIVER_CONTEXT = 512 * MIB  # about what a card has lost before the first buffer


def _used_names(start: Start, given: Machine) -> list[str]:
    """The devices that the log shows at work, or else all that it lists."""
    names = [
        device for name in start.facts.in_use for device in start.sizes.devices_of(name, given)
    ]
    names += (buffer.device for buffer in logged_buffers(start, given))
    if shortage := shortage_of(start, given):
        names.append(shortage.device)
    if not start.facts.in_use:
        names += (name for name in start.facts.devices if name != "BLAS")
    return [name for name in dict.fromkeys(names) if name and name != CPU]


def _card(start: Start, name: str, here: Callable[[], Machine], guessed: list[str]) -> Device:
    logged = start.facts.devices.get(name)
    description = logged.description if logged else ""
    free = free_memory(start, NO_MACHINE).get(name)
    if free is None and logged and logged.total:
        free = max(logged.total - _DRIVER_CONTEXT, 0)
        guessed.append(
            f"{name} has {format_size(free)} free; the log gives only its size, "
            f"{format_size(logged.total)}."
        )
    if free is not None:
        device = Device(name, free, description)
        if device.backend is backends.RPC and ":" in description:
            return replace(device, endpoint=description)
        return device
    if name.startswith("HTP"):
        window = hexagon.DEFAULT_MAPPING_LIMIT
        if not start.failure:
            return Device(name, here().cpu.capacity, description)
        guessed.append(f"{name} can map {format_size(window)}, as most NPUs can.")
        return Device(name, window, description)
    if own := here().find(name):
        guessed.append(f"{name} has {format_size(own.capacity)} free, as on this machine.")
        return own
    raise TooLittleError(
        f"The log doesn't say how much memory {name} has; describe the machine, as in "
        f"--device {'CUDA0' if ' ' in name else name}=24GiB."
    )


def rebuild_machine(
    start: Start, given: Machine | None, here: Callable[[], Machine], guessed: list[str]
) -> Machine:
    """What the user describes comes first, then the log, and last the machine at hand."""
    names = _used_names(start, given or NO_MACHINE)
    host_memory = free_memory(start, NO_MACHINE).get(CPU)
    if given and given.cpu.origin is not Origin.DETECTED:
        machine = given
    elif host_memory:
        machine = replace(given or NO_MACHINE, cpu=Device(CPU, host_memory))
    else:
        machine = given or Machine(here().cpu)
        guessed.append(
            f"The host has {format_size(machine.cpu.capacity)} free, as on this machine."
        )
    shows_devices = bool(names or start.facts.devices or start.has_sizes)
    if not shows_devices and not given and here().devices:
        guessed.append(f"The devices are this machine's: {', '.join(here().names)}.")
        return replace(machine, devices=here().devices)
    for name in names:
        if not machine.find(name):
            machine = machine.with_device(_card(start, name, here, guessed))
    return machine if given else replace(machine, name="From the log")
