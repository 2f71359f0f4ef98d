"""Buffers that have a size and no memory, for the parts of the engine that always allocate.

Mirrors ggml-backend.cpp: ggml_backend_buft_alloc_buffer
"""

import ctypes
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import CFUNCTYPE, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any

from layerdeck.engine.messages import Held
from layerdeck.engine.native import ggml, structs
from layerdeck.engine.native.devices import cpu_device
from layerdeck.engine.native.virtual import address_of

_USED_FOR_COMPUTE = 2
_BASE_ADDRESS = 1 << 20  # ggml hands out addresses from here, and nothing reads or writes them.
_BUFFER_FUNCTIONS = (
    "free_buffer get_base init_tensor memset_tensor set_tensor get_tensor set_tensor_2d "
    "get_tensor_2d cpy_tensor clear reset set_tensor_n get_tensor_n cpy_tensor_n"
)


class _Buffer(ctypes.Structure):
    """ggml's internal struct, as of back-end interface version 3."""

    _fields_ = (
        *((name, c_void_p) for name in _BUFFER_FUNCTIONS.split()),
        ("buffer_type", c_void_p),
        ("context", c_void_p),
        ("size", c_size_t),
        ("usage", c_int),
    )


@dataclass
class _Entry:
    name: str
    size: int
    is_compute: bool = False


@contextmanager
def replacing(struct: ctypes.Structure, slot: str, callback: Any) -> Iterator[None]:
    """Put a callback of ours in the place of one of ggml's functions for a while."""
    original = getattr(struct, slot)
    setattr(struct, slot, address_of(callback))
    try:
        yield
    finally:
        setattr(struct, slot, original)


class Ledger:
    """Hands out hollow buffers and counts them. It must outlive every one of them."""

    def __init__(self) -> None:
        self._live: dict[int, _Entry] = {}  # by the buffer's address
        self._settled: list[_Entry] = []
        self._allocator = CFUNCTYPE(c_void_p, c_void_p, c_size_t)(self._allocate)
        self._releaser = CFUNCTYPE(None, c_void_p)(self._release)
        self._base = CFUNCTYPE(c_void_p, c_void_p)(lambda _: _BASE_ADDRESS)

    @contextmanager
    def allocating(self, buffer_types: Iterable[int]) -> Iterator[None]:
        """Stand in for the allocators of these buffer types, and for the CPU's."""
        with ExitStack() as stack:
            for address in (cpu_device().buffer_type, *buffer_types):
                kind = structs.BufferType.from_address(address)
                stack.enter_context(replacing(kind, "alloc_buffer", self._allocator))
            yield

    def held(self) -> Held:
        """What was held after the last allocation. Ask once the engine has freed it all."""
        weights: Counter[str] = Counter()
        compute: Counter[str] = Counter()
        for entry in self._settled:
            (compute if entry.is_compute else weights)[entry.name] += entry.size
        return Held(dict(weights), dict(compute))

    def _allocate(self, buffer_type: int, size: int) -> int:
        address: int = ggml.allocate_buffer(buffer_type, 0)  # ggml makes an empty one by itself.
        buffer = _Buffer.from_address(address)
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
        entry.is_compute = _Buffer.from_address(address).usage == _USED_FOR_COMPUTE
