"""A machine: host memory and the devices that llama.cpp would list."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property

from layerdeck.base.errors import InputError
from layerdeck.base.units import GIB, MIB, parse_size
from layerdeck.hardware import backends
from layerdeck.hardware.backends import Backend, Kind, identify
from layerdeck.hardware.host_memory import available_host_memory

CPU = "CPU"
MAX_DEVICES = 15  # the scheduler has 16 back ends, and the CPU is one
SYSTEM_RESERVE = 2 * GIB
FIRST_RPC_PORT = 50052


class Origin(Enum):
    VIRTUAL = "virtual"  # described by the user; nothing here can run on it
    ASSUMED = "assumed"  # named by imported text; the machine lacks it, so its size is a guess
    DETECTED = "detected"
    LOOPBACK = "loopback"  # an RPC server on this CPU, started for each run
    REMOTE = "remote"  # somebody's RPC server


@dataclass(frozen=True)
class Device:
    name: str
    capacity: int  # free for llama.cpp's buffers
    description: str = ""
    origin: Origin = Origin.VIRTUAL
    headroom: int | None = None  # None for the default of its kind
    overhead: int = 0  # the driver's and the desktop's, outside the capacity
    bandwidth: float = 0.0  # GB/s; 0 when unknown
    integrated: bool = False
    endpoint: str = ""  # of an RPC device
    remote_index: int = 0
    carve_out: int = 0  # RAM that the firmware gives an integrated GPU, and the host never sees
    # The capacity is only the build's budget, which overlooks other programs. It is never stored.
    is_budget: bool = field(default=False, compare=False)
    # These are for the speed estimate too, and 0 when unknown. The probe measures them.
    link: float = 0.0  # GB/s of uploads from pinned memory
    mapped_link: float = 0.0  # the same from a mapped file
    layer_microseconds: float = 0.0  # what a layer costs a token, beside reading its weights
    threads: int = 0  # on the CPU: the count that beats llama.cpp's own choice

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", identify(self.name)[0])
        if self.backend is backends.RPC and not self.endpoint:
            port = FIRST_RPC_PORT + int(self.name[3:])
            object.__setattr__(self, "endpoint", f"127.0.0.1:{port}")
        if self.endpoint:
            check_endpoint(self.endpoint)

    @cached_property
    def backend(self) -> Backend:
        return identify(self.name)[1]

    @property
    def kind(self) -> Kind:
        return self.backend.kind

    @property
    def virtual(self) -> bool:
        return self.origin in (Origin.VIRTUAL, Origin.ASSUMED)

    @property
    def label(self) -> str:
        """Its name for a table, where a virtual device is always marked as one."""
        return f"{self.name} (virtual)" if self.virtual else self.name

    @property
    def whole(self) -> int:
        """The size that a chart draws as 100%, which is never 0."""
        return max(self.capacity, 1)

    @property
    def reserve(self) -> int:
        """The headroom in force."""
        if self.headroom is not None:
            return self.headroom
        if self.kind == "cpu" and self.virtual:
            # People describe the RAM that they bought, and the system needs some of it.
            return min(SYSTEM_RESERVE, self.capacity // 8)
        if self.kind == "cpu":
            return process_reserve(self.capacity)
        return GIB if self.kind == "gpu" else 0

    @cached_property
    def buffer(self) -> str:
        """The name of its buffer type, which is what -ot takes."""
        return self.backend.buffer.format(**vars(self))

    @property
    def pinned_buffer(self) -> str | None:
        template = self.backend.pinned_buffer
        return template.format(name=self.name) if template else None

    @property
    def shares_host_memory(self) -> bool:
        return self.integrated or self.backend.shares_host_memory or self.origin is Origin.LOOPBACK

    @property
    def own_memory(self) -> int:
        """What a device that shares host memory can take before it takes any of the host's."""
        return max(self.carve_out - self.overhead, 0)

    def taken_from_host(self, used: int) -> int:
        return max(used - self.own_memory, 0) if self.shares_host_memory else 0

    @property
    def allows_mmap(self) -> bool:
        return self.backend.allows_mmap and (not self.integrated or self.backend.maps_weights)


@dataclass(frozen=True)
class Machine:
    cpu: Device
    devices: tuple[Device, ...] = ()
    name: str = ""
    # Variables such as CUDA_VISIBLE_DEVICES hide and renumber cards. `devices` are then as
    # llama.cpp sees them under `seen_with`, and `whole` is the machine without those variables.
    seen_with: tuple[tuple[str, str], ...] = ()
    whole: "Machine | None" = None

    def __post_init__(self) -> None:
        names = [device.name for device in self.all]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f"The device {repeated} is given twice.")
        if len(self.devices) > MAX_DEVICES + 1:
            raise InputError(f"llama.cpp lists at most {MAX_DEVICES + 1} devices.")

    @property
    def all(self) -> tuple[Device, ...]:
        return (self.cpu, *self.devices)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(device.name for device in self.devices)

    def find(self, name: str) -> Device | None:
        """Look a device up by its name or its buffer's, in any case."""
        wanted = name.lower()
        return next((d for d in self.all if wanted in (d.name.lower(), d.buffer.lower())), None)

    def __getitem__(self, name: str) -> Device:
        if device := self.find(name):
            return device
        offered = ", ".join(d.name for d in self.all)
        raise InputError(f"There is no device {name!r} on this machine, which has {offered}.")

    def default_order(self) -> tuple[str, ...]:
        """The devices that llama.cpp uses when it is given no list."""
        remote = [d.name for d in self.devices if d.backend is backends.RPC]
        local = [d for d in self.devices if d.backend is not backends.RPC]
        preferred = [d for d in local if not d.integrated] or local
        return (*remote, *(device.name for device in preferred))[:MAX_DEVICES]

    def with_device(self, device: Device) -> "Machine":
        """Add a device, or replace the one of its name."""
        if device.name == CPU:
            return replace(self, cpu=device)
        if device.name not in self.names:
            return replace(self, devices=(*self.devices, device))
        return replace(
            self, devices=tuple(device if d.name == device.name else d for d in self.devices)
        )

    def without(self, name: str) -> "Machine":
        return replace(self, devices=tuple(d for d in self.devices if d.name != name))

    def free_name(self, backend: Backend) -> str:
        if not backend.name_tail:
            return backend.prefix
        names = (f"{backend.prefix}{index}" for index in range(MAX_DEVICES + 2))
        return next(name for name in names if name not in self.names)


def without_speeds(device: Device) -> Device:
    return replace(device, bandwidth=0, link=0, mapped_link=0, layer_microseconds=0, threads=0)


def process_reserve(capacity: int) -> int:
    """For the host memory of a server beside its buffers: its code, tokenizer and drivers."""
    return min(512 * MIB, capacity // 8)


def check_endpoint(endpoint: str) -> str:
    match = re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}:([0-9]{1,5})", endpoint)
    if not match or not 0 < int(match[1]) < 65536:
        raise InputError(f"{endpoint!r} is not an RPC address; write it like 192.168.1.20:50052.")
    return endpoint


def host() -> Device:
    """This computer's CPU, with the memory that is available now."""
    available = available_host_memory()
    return Device(CPU, available - available % MIB, "This computer", Origin.DETECTED)


def parse_device(text: str) -> Device:
    """Read NAME=SIZE, or NAME=SIZE,shared for a GPU whose memory is the host's."""
    name, equals, size = text.rpartition("=")
    if not equals:
        raise InputError(f"{text!r} is not NAME=SIZE, such as CUDA0=24GiB.")
    own = re.sub(r"(?i)\s*[,:]\s*(shared|integrated)\s*$", "", size)
    return Device(name, parse_size(own), integrated=own != size)


def described(devices: Iterable[Device], name: str = "") -> Machine:
    """A machine of these devices, with this computer's memory unless they include the CPU."""
    given = list(devices)
    cpu = next((device for device in given if device.name == CPU), None)
    return Machine(cpu or host(), tuple(device for device in given if device is not cpu), name)


def with_loopback_devices(machine: Machine, count: int, capacity: int = 4 * GIB) -> Machine:
    """Add real RPC devices that borrow this computer's CPU and memory."""
    for _ in range(count):
        name = machine.free_name(backends.RPC)
        device = Device(name, capacity, "Loopback RPC on this CPU", Origin.LOOPBACK, headroom=0)
        machine = machine.with_device(device)
    return machine
