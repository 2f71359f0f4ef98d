"""Reads what a context would allocate, by answering the engine's own questions to its buffer types.

Nothing here depends on a C++ library's layout, so it holds on Linux, Windows and macOS alike.

Mirrors llama-context.cpp: *::sched_reserve, *::graph_reserve, *::memory_breakdown
Mirrors ggml-backend.cpp: ggml_backend_buft_alloc_buffer_n_plan
"""

import ctypes
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from ctypes import CFUNCTYPE, POINTER, c_int, c_size_t, c_uint32, c_void_p
from functools import cache, partial
from typing import Any, NamedTuple

import llama_cpp

from layerdeck.base.errors import EngineError
from layerdeck.base.units import round_up
from layerdeck.engine.messages import Allocation
from layerdeck.engine.native import ggml, meta, structs
from layerdeck.engine.native.virtual import VirtualDevice, buffer_types_of

# Their graph grows with the square of one prompt's length, so the engine also reserves for a
# micro-batch that a single slot fills.
_RESERVE_FOR_ONE_PROMPT = (b"kimi-linear", b"minimax-01")
_AllocBuffer = CFUNCTYPE(c_void_p, c_void_p, c_size_t)
_AllocBufferN = CFUNCTYPE(c_void_p, c_void_p, POINTER(c_void_p), c_int)
_GetAllocSizeN = CFUNCTYPE(c_size_t, c_void_p, POINTER(c_void_p), c_int)
_llama_function = partial(ggml.cpp_function, ggml.LIBLLAMA)
Devices = Sequence[VirtualDevice]


class Stored(NamedTuple):
    allocations: list[Allocation]
    sliced: set[int]  # the addresses of the tensors that the Meta device holds


class Reservation(NamedTuple):
    buffers: Counter[str]  # bytes of compute, by buffer name
    graph: int  # its address


class _OpaqueMap(ctypes.Structure):
    """Room for any library's std::map. It is never read, and its few nodes are never freed."""

    _fields_ = (("words", c_size_t * 16),)


@cache
def _host_buffer_types() -> list[int]:
    """The CPU's own buffer type, and those that it repacks weights into."""
    cpu = ggml.device_by_type(ggml.CPU_DEVICE)
    found = [ggml.device_buffer_type(cpu)]
    lister = ggml.registry_function(ggml.device_registry(cpu), b"ggml_backend_dev_get_extra_bufts")
    extras = CFUNCTYPE(POINTER(c_void_p), c_void_p)(lister)(cpu) if lister else None
    while extras and extras[len(found) - 1]:
        found.append(extras[len(found) - 1])
    return found


def _answering(buffer_types: list[int], field: str, callback: Any) -> AbstractContextManager[None]:
    """Answer one kind of call for these buffer types, and for the host's."""
    kinds = map(structs.BufferType.from_address, (*_host_buffer_types(), *buffer_types))
    return structs.replacing(kinds, field, callback)


def _empty_buffer(buffer_type: int, _size: int = 0) -> Any:
    return ggml.allocate_buffer(buffer_type, 0)  # ggml makes an empty buffer without asking us.


@contextmanager
def counting_buffers(
    devices: Devices, allocate: Callable[[int, int], Any] = _empty_buffer
) -> Iterator[Counter[str]]:
    """Count the bytes that the engine asks for, by buffer name, and answer with `allocate`."""
    asked: Counter[str] = Counter()

    def note(buffer_type: int, size: int) -> Any:
        asked[ggml.buffer_type_name(buffer_type).decode()] += size
        return allocate(buffer_type, size)

    with _answering(buffer_types_of(devices), "alloc_buffer", _AllocBuffer(note)):
        yield asked


def _allocation(buffer_type: int, tensors: list[int]) -> Allocation:
    alignment = ggml.buffer_type_alignment(buffer_type)
    sizes = []
    for address in tensors:
        tensor = structs.Tensor.from_address(address)
        if not tensor.view_src:
            size = round_up(ggml.allocation_size(buffer_type, address), alignment)
            sizes.append((tensor.name.decode(errors="replace"), size))
    return Allocation(ggml.buffer_type_name(buffer_type).decode(), sizes)


def meta_device(context: Any) -> int | None:
    """The one device that the engine makes of all cards in tensor mode."""
    device_at = _llama_function(
        "llama_model_get_device", "PK11llama_modeli", c_void_p, c_void_p, c_int
    )
    first: int | None = device_at(llama_cpp.llama_get_model(context), 0)
    return first if first and ggml.device_type(first) == ggml.META_DEVICE else None


@contextmanager
def stored_tensors(context: Any, devices: Devices) -> Iterator[Stored]:
    """List a context's weights and caches, whose sizes its memory breakdown asks us for.

    The Meta device would answer for whole tensors, so it is made to slice them for its cards.
    They stay sliced until this block ends.
    """
    breakdown = _llama_function(
        "llama_get_memory_breakdown", "PK13llama_context", _OpaqueMap, c_void_p
    )
    device, own_types = meta_device(context), buffer_types_of(devices)
    meta_types = [ggml.device_buffer_type(device)] if device else []
    allocations: list[Allocation] = []
    groups: list[list[int]] = []  # the addresses of tensors that share a Meta buffer

    def note_tensors(buffer_type: int, tensors: Any, count: int) -> int:
        if buffer_type in meta_types:
            groups.append(tensors[:count])
        else:
            allocations.append(_allocation(buffer_type, tensors[:count]))
        return 0  # Nobody reads the breakdown itself.

    def note_slices(buffer_type: int, tensors: Any, count: int) -> Any:
        name, sizes = _allocation(buffer_type, tensors[:count])
        allocations.append(Allocation(name, [(tensor, size) for tensor, size in sizes if size]))
        return _empty_buffer(buffer_type)

    with _answering(own_types + meta_types, "get_alloc_size_n", _GetAllocSizeN(note_tensors)):
        breakdown(context)
    with (
        _answering(own_types, "alloc_buffer_n", _AllocBufferN(note_slices)),
        meta.sliced(meta_types[0], groups) if device else nullcontext(),
    ):
        yield Stored(allocations, {tensor for group in groups for tensor in group})


def weights_and_caches(context: Any, devices: Devices) -> list[Allocation]:
    with stored_tensors(context, devices) as stored:
        return stored.allocations


def prompt_tokens(context: Any) -> int:
    return int(min(llama_cpp.llama_n_ctx(context), llama_cpp.llama_n_ubatch(context)))


def reserve_graph(
    context: Any, devices: Devices, tokens: int, outputs: int, slots: int = 0
) -> Reservation:
    """Size the compute buffers for one batch. A Meta buffer counts in full on each card."""
    reserve = _llama_function(
        "llama_graph_reserve", "P13llama_contextjjj", c_void_p, c_void_p, *[c_uint32] * 3
    )
    sequences = slots or llama_cpp.llama_n_seq_max(context)
    with counting_buffers(devices) as buffers:
        graph = reserve(context, tokens, sequences, min(tokens, outputs))
    if not graph:
        raise EngineError("llama.cpp could not size its compute buffers.")
    return Reservation(buffers, graph)


def _architecture(context: Any) -> bytes:
    name = ctypes.create_string_buffer(64)
    model = llama_cpp.llama_get_model(context)
    llama_cpp.llama_model_meta_val_str(model, b"general.architecture", name, len(name))
    return name.value


def reserve_prompt_graph(context: Any, devices: Devices, outputs: int) -> Reservation:
    """Reserve the prompt graph as a real load does.

    The engine's own dry run forgets which device each layer's first norm was assigned to, so its
    figure can be a few MiB from a real load's.
    """
    tokens = prompt_tokens(context)
    shared = reserve_graph(context, devices, tokens, outputs)
    if _architecture(context) not in _RESERVE_FOR_ONE_PROMPT:
        return shared
    lone = reserve_graph(context, devices, tokens, outputs, slots=1)
    return Reservation(shared.buffers | lone.buffers, lone.graph)
