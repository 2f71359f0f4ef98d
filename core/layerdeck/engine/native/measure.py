"""Reads what a context would allocate, by answering the engine's own questions to its buffer types.

Nothing here depends on a C++ library's layout, so it holds on Linux, Windows and macOS alike.

Mirrors llama-context.cpp: *::sched_reserve, *::graph_reserve, *::memory_breakdown
Mirrors ggml-backend.cpp: ggml_backend_buft_alloc_buffer_n_plan
"""

import ctypes
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import CFUNCTYPE, POINTER, c_int, c_size_t, c_uint32, c_void_p
from functools import cache
from typing import Any, NamedTuple

import llama_cpp

from layerdeck.base.errors import EngineError
from layerdeck.base.units import round_up
from layerdeck.engine.messages import Allocation
from layerdeck.engine.native import ggml, meta, structs
from layerdeck.engine.native.virtual import address_of

# Their graph grows with the square of one prompt's length, so the engine also reserves for a
# micro-batch that a single slot fills.
_RESERVE_FOR_ONE_PROMPT = (b"kimi-linear", b"minimax-01")
_allocations: list[Allocation] = []
_compute: Counter[str] = Counter()
_groups: list[list[int]] = []  # the addresses of tensors that share a Meta buffer


class Stored(NamedTuple):
    allocations: list[Allocation]
    sliced: set[int]  # the addresses of the tensors that the Meta device holds


class Reservation(NamedTuple):
    buffers: dict[str, int]  # bytes of compute, by buffer name
    graph: int  # its address


class _OpaqueMap(ctypes.Structure):
    """Room for any library's std::map. It is never read, and its few nodes are never freed."""

    _fields_ = (("words", c_size_t * 16),)


@cache
def _cpp_function(name: str, itanium_tail: str, result: Any, *arguments: Any) -> Any:
    """A function with C++ linkage. MSVC's spelling is looked up in the DLL's own exports."""
    spellings = [f"_Z{len(name)}{name}{itanium_tail}"]
    for library in ggml.LIBRARY_FOLDER.glob("*llama.dll"):
        exported = re.findall(rb"\?%b@[\w@?$]+" % name.encode(), library.read_bytes())
        spellings += [spelling.decode() for spelling in exported]
    for spelling in spellings:
        if found := ggml.find(spelling, result, *arguments):
            return found
    raise EngineError(f"This build of the engine doesn't export {name}.")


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


@contextmanager
def _answering(slot: str, hook: Any, buffer_types: Iterable[int]) -> Iterator[None]:
    watched = [structs.BufferType.from_address(a) for a in (*_host_buffer_types(), *buffer_types)]
    before = [getattr(kind, slot) for kind in watched]
    for kind in watched:
        setattr(kind, slot, address_of(hook))
    try:
        yield
    finally:
        for kind, original in zip(watched, before, strict=True):
            setattr(kind, slot, original)


def _note_tensors(buffer_type: int, tensors: Any, count: int) -> int:
    alignment = ggml.buffer_type_alignment(buffer_type)
    sizes = []
    for address in tensors[:count]:
        tensor = structs.Tensor.from_address(address)
        if not tensor.view_src:
            size = round_up(ggml.allocation_size(buffer_type, address), alignment)
            sizes.append((tensor.name.decode(errors="replace"), size))
    _allocations.append(Allocation(ggml.buffer_type_name(buffer_type).decode(), sizes))
    return sum(size for _, size in sizes)


def _note_buffer(buffer_type: int, size: int) -> Any:
    _compute[ggml.buffer_type_name(buffer_type).decode()] += size
    return ggml.allocate_buffer(buffer_type, 0)  # ggml makes an empty buffer without asking us.


def _note_slices(buffer_type: int, tensors: Any, count: int) -> Any:
    _note_tensors(buffer_type, tensors, count)
    name, sizes = _allocations.pop()
    _allocations.append(Allocation(name, [(tensor, size) for tensor, size in sizes if size]))
    return ggml.allocate_buffer(buffer_type, 0)


def _note_group(_buffer_type: int, tensors: Any, count: int) -> int:
    _groups.append(tensors[:count])
    return 0


_TENSORS_HOOK = CFUNCTYPE(c_size_t, c_void_p, POINTER(c_void_p), c_int)(_note_tensors)
_GROUP_HOOK = CFUNCTYPE(c_size_t, c_void_p, POINTER(c_void_p), c_int)(_note_group)
_SLICES_HOOK = CFUNCTYPE(c_void_p, c_void_p, POINTER(c_void_p), c_int)(_note_slices)
_BUFFER_HOOK = CFUNCTYPE(c_void_p, c_void_p, c_size_t)(_note_buffer)


def meta_device(context: Any) -> int | None:
    """The one device that the engine makes of all cards in tensor mode."""
    device_at = _cpp_function(
        "llama_model_get_device", "PK11llama_modeli", c_void_p, c_void_p, c_int
    )
    first: int | None = device_at(llama_cpp.llama_get_model(context), 0)
    return first if first and ggml.device_type(first) == meta.DEVICE_TYPE else None


@contextmanager
def stored_tensors(context: Any, buffer_types: Iterable[int]) -> Iterator[Stored]:
    """To make its summary, the engine asks each buffer type for the size of its tensors.

    The Meta device would answer for whole tensors, so it is made to slice them for its cards.
    They stay sliced until this block ends.
    """
    summarise = _cpp_function(
        "llama_get_memory_breakdown", "PK13llama_context", _OpaqueMap, c_void_p
    )
    buffer_types = list(buffer_types)
    _allocations.clear()
    _groups.clear()
    with ExitStack() as stack:
        stack.enter_context(_answering("get_alloc_size_n", _TENSORS_HOOK, buffer_types))
        if device := meta_device(context):
            whole = ggml.device_buffer_type(device)
            struct = structs.BufferType.from_address(whole)
            with meta.overriding(struct, "get_alloc_size_n", address_of(_GROUP_HOOK)):
                summarise(context)
            stack.enter_context(_answering("alloc_buffer_n", _SLICES_HOOK, buffer_types))
            stack.enter_context(meta.sliced(whole, _groups))
        else:
            summarise(context)
        yield Stored(list(_allocations), {tensor for group in _groups for tensor in group})


def weights_and_caches(context: Any, buffer_types: Iterable[int]) -> list[Allocation]:
    with stored_tensors(context, buffer_types) as stored:
        return stored.allocations


def prompt_tokens(context: Any) -> int:
    return int(min(llama_cpp.llama_n_ctx(context), llama_cpp.llama_n_ubatch(context)))


def reserve_graph(
    context: Any, buffer_types: Iterable[int], tokens: int, outputs: int, slots: int = 0
) -> Reservation:
    """In tensor mode the Meta device passes its whole compute buffer on to each of its cards."""
    reserve = _cpp_function(
        "llama_graph_reserve", "P13llama_contextjjj", c_void_p, c_void_p, *[c_uint32] * 3
    )
    _compute.clear()
    with _answering("alloc_buffer", _BUFFER_HOOK, buffer_types):
        sequences = slots or llama_cpp.llama_n_seq_max(context)
        graph = reserve(context, tokens, sequences, min(tokens, outputs))
        if not graph:
            raise EngineError("llama.cpp could not size its compute buffers.")
    return Reservation(dict(_compute), graph)


def _architecture(context: Any) -> bytes:
    name = ctypes.create_string_buffer(64)
    model = llama_cpp.llama_get_model(context)
    llama_cpp.llama_model_meta_val_str(model, b"general.architecture", name, len(name))
    return name.value


def reserve_prompt_graph(context: Any, buffer_types: Iterable[int], outputs: int) -> Reservation:
    """Reserve the prompt graph as a real load does.

    The engine's own dry run forgets which device each layer's first norm was assigned to, so its
    figure can be a few MiB from a real load's.
    """
    buffer_types, tokens = list(buffer_types), prompt_tokens(context)
    shared = reserve_graph(context, buffer_types, tokens, outputs)
    if _architecture(context) not in _RESERVE_FOR_ONE_PROMPT:
        return shared
    lone = reserve_graph(context, buffer_types, tokens, outputs, slots=1)
    larger = Counter(shared.buffers) | Counter(lone.buffers)
    return Reservation(dict(larger), lone.graph)
