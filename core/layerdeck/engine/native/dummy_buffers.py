"""Buffers that have a size and no memory, for the parts of the engine that always allocate.

Mirrors ggml-backend.cpp: ggml_backend_buft_alloc_buffer
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager
from ctypes import CFUNCTYPE, c_size_t, c_void_p
from dataclasses import dataclass

from layerdeck.engine.messages import Held
from layerdeck.engine.native import ggml, structs
from layerdeck.engine.native.devices import cpu_device
from layerdeck.engine.native.structs import address_of, replacing
from layerdeck.engine.native.virtual import VirtualDevice, buffer_types_of

_BASE_ADDRESS = 1 << 20  # ggml hands out addresses from here, and nothing reads or writes them.


@dataclass
class _Entry:
    name: str
    size: int
    is_compute: bool = False


class DummyAllocator:
    """Hands out dummy buffers and counts them. It must outlive every one of them."""

    def __init__(self) -> None:
        self._live: dict[int, _Entry] = {}  # by the buffer's address
        self._settled: list[_Entry] = []
        self._allocator = CFUNCTYPE(c_void_p, c_void_p, c_size_t)(self._allocate)
        self._releaser = CFUNCTYPE(None, c_void_p)(self._release)
        self._base = CFUNCTYPE(c_void_p, c_void_p)(lambda _: _BASE_ADDRESS)

    def allocating(self, devices: Iterable[VirtualDevice]) -> AbstractContextManager[None]:
        """Stand in for the allocators of these devices, and for the CPU's."""
        addresses = (cpu_device().buffer_type, *buffer_types_of(devices))
        kinds = map(structs.BufferType.from_address, addresses)
        return replacing(kinds, "alloc_buffer", self._allocator)

    def held(self) -> Held:
        """What was held after the last allocation. Ask once the engine has freed it all."""
        weights: Counter[str] = Counter()
        compute: Counter[str] = Counter()
        for entry in self._settled:
            (compute if entry.is_compute else weights)[entry.name] += entry.size
        return Held(dict(weights), dict(compute))

    def _allocate(self, buffer_type: int, size: int) -> int:
        address: int = ggml.allocate_buffer(buffer_type, 0)  # ggml makes an empty one by itself.
        buffer = structs.Buffer.from_address(address)
        buffer.size = size
        buffer.get_base = address_of(self._base)
        buffer.free_buffer = address_of(self._releaser)
        buffer.set_tensor = buffer.clear = address_of(ggml.returns_true)
        self._live[address] = _Entry(ggml.buffer_type_name(buffer_type).decode(), size)
        # A compute buffer that was outgrown has been freed by now, and so is not counted.
        self._settled = list(self._live.values())
        return address

    def _release(self, address: int) -> None:
        # The engine says what a buffer is for only after it has been allocated.
        entry = self._live.pop(address)
        entry.is_compute = structs.Buffer.from_address(address).usage == ggml.BUFFER_USAGE_COMPUTE
