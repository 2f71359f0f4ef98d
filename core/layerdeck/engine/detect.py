"""Finds the real machine: from the engine, NVML, a llama.cpp program and RPC servers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from layerdeck.base.errors import InputError
from layerdeck.base.units import MIB
from layerdeck.engine.messages import EngineInfo, FoundDevice
from layerdeck.engine.process.worker import Worker
from layerdeck.hardware import backends, catalogue, nvml
from layerdeck.hardware.computers import whole_for
from layerdeck.hardware.drivers import as_driven
from layerdeck.hardware.machine import Device, Machine, Origin, host

THIS_COMPUTER = "This computer"
_RPC_SECONDS = 10


def engine_info() -> EngineInfo:
    with Worker() as worker:
        info: EngineInfo = worker.call("engine_info")
    return info


@cache
def engine_has_rpc() -> bool:
    """A ready-made engine has none, and so no loopback devices."""
    return "RPC" in engine_info().backends


def _device(found: FoundDevice) -> Device:
    """Budgets go by what is free now; the rest of the memory is shown as overhead."""
    known = catalogue.look_up(found.description, found.total) or whole_for([found.description])
    device = Device(
        found.name,
        found.free - found.free % MIB,
        found.description,
        Origin.DETECTED,
        overhead=max(found.total - found.free, 0) // MIB * MIB,
        bandwidth=known.bandwidth if known else 0.0,
        integrated=found.integrated,
    )
    # An NPU reports no memory, since all that the host has is in its reach.
    unreported = device.backend is backends.HEXAGON and not found.total
    return replace(device, capacity=host().capacity) if unreported else device


def machine_of(found: Iterable[FoundDevice]) -> Machine:
    """This computer with the devices that a runner lists."""
    devices = []
    for entry in found:
        try:
            devices.append(_device(entry))
        except InputError:
            continue  # BLAS and the like hold no layers, and an unknown back end can't be sized
    return _with_links(Machine(host(), as_driven(devices), THIS_COMPUTER))


def _with_links(machine: Machine) -> Machine:
    """Where cards of one name can't be told apart, each is taken for the slowest of them."""
    cards = [device for device in machine.devices if device.backend is backends.CUDA]
    links = nvml.card_links() if cards else []
    is_same_list = [card.description for card in cards] == [name for name, _ in links]
    for position, card in enumerate(cards):
        alike = [link for name, link in links if name == card.description]
        link = links[position][1] if is_same_list else min(alike, default=0.0)
        machine = machine.with_device(replace(card, link=link))
    return machine


def with_rpc_server(machine: Machine, endpoint: str) -> Machine:
    """Connect to a server once, and add its devices with their free memory."""
    busy = f"{endpoint} gave no answer in {_RPC_SECONDS} s; it serves one client at a time."
    with Worker() as worker:
        found: Sequence[FoundDevice] = worker.call_within(
            _RPC_SECONDS, busy, "describe_rpc", [endpoint]
        )
    known = [device for device in machine.devices if device.endpoint == endpoint]
    for index, entry in enumerate(found):
        name = known[index].name if index < len(known) else machine.free_name(backends.RPC)
        device = _device(entry._replace(name=name, integrated=False))
        machine = machine.with_device(
            replace(device, origin=Origin.REMOTE, endpoint=endpoint, remote_index=index)
        )
    return machine
