"""Starts a graph on the Meta device, and stops it before any card computes.

Only then does the engine work out how each operation is split. It aborts on one that it can't
split, and it allocates the buffers for the AllReduce, in which cards add up their partial results.

Mirrors ggml-backend.cpp: *_sched_split_graph; ggml-backend-meta.cpp: *_meta_graph_compute
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import CFUNCTYPE, addressof, c_char_p, c_int, c_size_t, c_void_p, create_string_buffer
from typing import Any

import llama_cpp

from layerdeck.engine.native import ggml, measure, meta, operations, structs
from layerdeck.engine.native.aborts import refusing_on_abort
from layerdeck.engine.native.measure import Devices
from layerdeck.engine.native.nodes import tensor_at

# A reply's token, the two that llama-server tries as it starts, and a prime: some splits abort
# unless the tokens divide among the cards.
_SHORT_BATCHES = (1, 2, 31)
_GetAllocSize = CFUNCTYPE(c_size_t, c_void_p, c_void_p)
_GIVE_UP = CFUNCTYPE(c_int, c_void_p, c_void_p)(lambda _backend, _graph: ggml.STATUS_ABORTED)
_init_backend = ggml.function("ggml_backend_dev_init", c_void_p, c_void_p, c_char_p)
_free_backend = ggml.function("ggml_backend_free", None, c_void_p)
_start_graph = ggml.function("ggml_backend_graph_compute_async", c_int, c_void_p, c_void_p)
_set_usage = ggml.function("ggml_backend_buffer_set_usage", None, c_void_p, c_int)
_buffer_base = ggml.function("ggml_backend_buffer_get_base", c_void_p, c_void_p)
_tensor_overhead = ggml.function("ggml_tensor_overhead", c_size_t)
_init_tensor = ggml.function("ggml_backend_buffer_init_tensor", c_int, c_void_p, c_void_p)


@contextmanager
def _noting_sized_tensors(buffer_type: int) -> Iterator[set[int]]:
    """Collect the tensors that the scheduler puts in this buffer type, as it asks their size."""
    struct = structs.BufferType.from_address(buffer_type)
    size_of = _GetAllocSize(struct.get_alloc_size)
    asked: set[int] = set()

    def note(kind: int, tensor: int) -> Any:
        if not tensor_at(tensor).buffer:
            asked.add(tensor)
        return size_of(kind, tensor)

    with structs.replacing([struct], "get_alloc_size", _GetAllocSize(note)):
        yield asked


def _storage(tensor: int) -> int:
    return tensor_at(tensor).view_src or tensor


def _with_sources(nodes: Sequence[int]) -> list[int]:
    """The nodes and the tensors that they read, each once, with sources before their readers."""
    ordered: dict[int, None] = {}
    for node in nodes:
        for tensor in (*filter(None, tensor_at(node).src), node):
            ordered |= dict.fromkeys((_storage(tensor), tensor))
    return list(ordered)


def _input_deps(all_nodes: Sequence[int], on_cards: Sequence[int]) -> list[Any]:
    """Rebuild the scheduler's `input_dep` nodes for the views that the cards hand to the CPU.

    An `input_dep` is a further view, which keeps a split's input alive until it has been copied.
    The Meta device must slice it too, and may abort on it, but only the scheduler's private copy
    of the graph has it. A view was handed over if some node reads a tensor named CPU#view#0.
    """
    sources = (tensor_at(source) for node in all_nodes for source in tensor_at(node).src if source)
    copies = {(source.name, *source.ne) for source in sources if source.name.startswith(b"CPU#")}
    deps = []
    for node in on_cards:
        view = tensor_at(node)
        if view.view_src and (b"CPU#%b#0" % view.name, *view.ne) in copies:
            memory = create_string_buffer(bytes(view), _tensor_overhead())
            dep = tensor_at(addressof(memory))
            dep.op = operations.NONE
            dep.src = type(view.src)(node)
            deps.append(memory)
    return deps


def _place(tensor: int, compute_buffer: int) -> None:
    struct = tensor_at(tensor)
    struct.buffer = tensor_at(struct.view_src).buffer if struct.view_src else compute_buffer
    struct.data = _buffer_base(struct.buffer)
    _init_tensor(struct.buffer, tensor)


def _start(
    whole: structs.Graph, nodes: list[int], unplaced: list[int], device: int, cards: Devices
) -> int:
    """Start these nodes of a graph, and return the most that a card allocates for that."""
    part = structs.Graph.from_buffer_copy(whole)
    part.nodes, part.n_nodes = (c_void_p * len(nodes))(*nodes), len(nodes)
    part.n_leafs = part.uid = 0
    with (
        measure.counting_buffers(cards) as allocated,
        structs.replacing([card.backend for card in cards], "graph_compute", _GIVE_UP),
        meta.restoring(unplaced),
        ExitStack() as stack,
    ):
        buffer = ggml.allocate_buffer(ggml.device_buffer_type(device), 1)
        stack.callback(ggml.free_buffer, buffer)
        _set_usage(buffer, ggml.BUFFER_USAGE_COMPUTE)
        backend = _init_backend(device, None)
        stack.callback(_free_backend, backend)
        allocated.clear()

        def start() -> None:
            for tensor in unplaced:
                _place(tensor, buffer)
            _start_graph(backend, addressof(part))

        refusing_on_abort(start, meta.ABORTS)
    return max(allocated.values(), default=0)


def _start_batch(context: Any, device: int, cards: Devices, tokens: int, outputs: int) -> int:
    """Reserve the graph of one batch, and start the part of it that the cards compute."""
    buffer_type = ggml.device_buffer_type(device)
    with _noting_sized_tensors(buffer_type) as computed:
        reservation = measure.reserve_graph(context, cards, tokens, outputs)
    graph = structs.Graph.from_address(reservation.graph)
    with measure.stored_tensors(context, cards) as stored:
        on_cards = computed | stored.sliced
        all_nodes = graph.nodes[: graph.n_nodes]
        nodes = [node for node in all_nodes if _storage(node) in on_cards]
        tensors = _with_sources(nodes)
        # A draft may borrow tensors from its target, and those are not this context's to slice.
        borrows = any(tensor_at(t).buffer and _storage(t) not in on_cards for t in tensors)
        if borrows or not nodes:
            return 0
        unplaced = [t for t in tensors if _storage(t) in on_cards and t not in stored.sliced]
        deps = _input_deps(all_nodes, nodes)
        unplaced += map(addressof, deps)
        return _start(graph, nodes, unplaced, device, cards)


def allreduce_bytes(context: Any, cards: Devices, outputs: int) -> int:
    """The bytes that each card allocates when the first full micro-batch comes.

    Raises RefusedError if the engine would abort. Outside tensor mode there is nothing to do.
    """
    device = measure.meta_device(context)
    if device is None:
        return 0
    # A single token for each slot takes other operations than a prompt does.
    batches = (llama_cpp.llama_n_seq_max(context), measure.prompt_tokens(context))
    return max(_start_batch(context, device, cards, tokens, outputs) for tokens in batches)


def check_short_batches(context: Any, cards: Devices) -> None:
    """Raises RefusedError if a short request would abort. The context must have one slot."""
    if device := measure.meta_device(context):
        for tokens in _SHORT_BATCHES:
            _start_batch(context, device, cards, min(tokens, measure.prompt_tokens(context)), 1)
