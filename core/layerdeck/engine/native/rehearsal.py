"""Takes a tensor split through the first steps of a decode, computing nothing.

Only then does the engine work out how each operation is split. It aborts on one that it can't
split, and it allocates the scratch through which the cards add up their partial results.

Mirrors ggml-backend.cpp: *_sched_split_graph; ggml-backend-meta.cpp: *_meta_graph_compute
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Array,
    Structure,
    addressof,
    c_char,
    c_char_p,
    c_int,
    c_size_t,
    c_uint64,
    c_void_p,
    create_string_buffer,
)
from typing import Any

import llama_cpp

from layerdeck.engine.native import ggml, measure, meta, operations, structs
from layerdeck.engine.native.aborts import refusing_on_abort
from layerdeck.engine.native.virtual import VirtualDevice, address_of

# A reply's token, the two that llama-server tries as it starts, and a prime: some splits abort
# unless the tokens divide among the cards.
_SHORT_BATCHES = (1, 2, 31)
_COMPUTE_USAGE = 2
_STATUS_ABORTED = 1
_SizeHook = CFUNCTYPE(c_size_t, c_void_p, c_void_p)
_BufferHook = CFUNCTYPE(c_void_p, c_void_p, c_size_t)
_GIVE_UP = CFUNCTYPE(c_int, c_void_p, c_void_p)(lambda _stream, _graph: _STATUS_ABORTED)
_at = structs.Tensor.from_address
_open_stream = ggml.function("ggml_backend_dev_init", c_void_p, c_void_p, c_char_p)
_close_stream = ggml.function("ggml_backend_free", None, c_void_p)
_start_graph = ggml.function("ggml_backend_graph_compute_async", c_int, c_void_p, c_void_p)
_set_usage = ggml.function("ggml_backend_buffer_set_usage", None, c_void_p, c_int)
_buffer_base = ggml.function("ggml_backend_buffer_get_base", c_void_p, c_void_p)
_tensor_overhead = ggml.function("ggml_tensor_overhead", c_size_t)
_init_tensor = ggml.function("ggml_backend_buffer_init_tensor", c_int, c_void_p, c_void_p)


class _Graph(Structure):
    """ggml's internal ggml_cgraph."""

    _fields_ = (
        ("size", c_int),
        ("node_count", c_int),
        ("leaf_count", c_int),
        ("nodes", POINTER(c_void_p)),
        ("unread", c_void_p * 7),
        ("order", c_int),
        ("uid", c_uint64),
    )


@contextmanager
def _noting_sized_tensors(buffer_type: int) -> Iterator[set[int]]:
    """The scheduler keeps its choices to itself, but asks the size of all that it puts here."""
    struct = structs.BufferType.from_address(buffer_type)
    size_of = _SizeHook(struct.get_alloc_size)
    asked: set[int] = set()

    def note(kind: int, tensor: int) -> Any:
        if not _at(tensor).buffer:
            asked.add(tensor)
        return size_of(kind, tensor)

    hook = _SizeHook(note)
    with meta.overriding(struct, "get_alloc_size", address_of(hook)):
        yield asked


@contextmanager
def _idle_cards(devices: Sequence[VirtualDevice]) -> Iterator[Counter[int]]:
    """Cards that count what their buffer types allocate, and stop a graph at its first step."""
    allocated: Counter[int] = Counter()

    def note(buffer_type: int, size: int) -> Any:
        allocated[buffer_type] += size
        return ggml.allocate_buffer(buffer_type, 0)

    hook = _BufferHook(note)
    with ExitStack() as stack:
        for device in devices:
            kind = structs.BufferType.from_address(device.buffer_type)
            stream = structs.Stream.from_address(_open_stream(device.address, None))
            stack.enter_context(meta.overriding(kind, "alloc_buffer", address_of(hook)))
            stack.enter_context(meta.overriding(stream, "graph_compute", address_of(_GIVE_UP)))
        yield allocated


def _storage(tensor: int) -> int:
    return _at(tensor).view_src or tensor


def _with_sources(nodes: Sequence[int]) -> list[int]:
    """Each tensor once, and after all that it is made from."""
    ordered: dict[int, None] = {}
    for node in nodes:
        for tensor in (*filter(None, _at(node).src), node):
            ordered |= dict.fromkeys((_storage(tensor), tensor))
    return list(ordered)


def _handovers(all_nodes: Sequence[int], on_cards: Sequence[int]) -> list[Array[c_char]]:
    """For a view that goes to the CPU the scheduler adds one more, which must be split too.

    Those are not in the graph, so they are made again here. The CPU's copy bears the view's name.
    """
    sources = (_at(source) for node in all_nodes for source in _at(node).src if source)
    copies = {(source.name, *source.ne) for source in sources if source.name.startswith(b"CPU#")}
    handovers = []
    for node in on_cards:
        view = _at(node)
        if view.view_src and (b"CPU#%b#0" % view.name, *view.ne) in copies:
            memory = create_string_buffer(bytes(view), _tensor_overhead())
            handover = _at(addressof(memory))
            handover.op = operations.NONE
            handover.src = type(view.src)(node)
            handovers.append(memory)
    return handovers


def _place(tensor: int, compute_buffer: int) -> None:
    struct = _at(tensor)
    struct.buffer = _at(struct.view_src).buffer if struct.view_src else compute_buffer
    struct.data = _buffer_base(struct.buffer)
    _init_tensor(struct.buffer, tensor)


def _start(
    whole: _Graph,
    nodes: list[int],
    unplaced: list[int],
    device: int,
    cards: Sequence[VirtualDevice],
) -> int:
    """Start these nodes of a graph, and return the most that a card allocates for that."""
    part = _Graph.from_buffer_copy(whole)
    part.nodes, part.node_count = (c_void_p * len(nodes))(*nodes), len(nodes)
    part.leaf_count = part.uid = 0
    with _idle_cards(cards) as allocated, meta.restoring(unplaced), ExitStack() as stack:
        buffer = ggml.allocate_buffer(ggml.device_buffer_type(device), 1)
        stack.callback(meta.free_buffer, buffer)
        _set_usage(buffer, _COMPUTE_USAGE)
        stream = _open_stream(device, None)
        stack.callback(_close_stream, stream)
        allocated.clear()

        def start() -> None:
            for tensor in unplaced:
                _place(tensor, buffer)
            _start_graph(stream, addressof(part))

        refusing_on_abort(start, meta.ABORTS)
    return max(allocated.values(), default=0)


def _rehearse_batch(
    context: Any, device: int, cards: Sequence[VirtualDevice], tokens: int, outputs: int
) -> int:
    buffer_type = ggml.device_buffer_type(device)
    card_types = [kind for card in cards for kind in card.buffer_types]
    with _noting_sized_tensors(buffer_type) as computed:
        reservation = measure.reserve_graph(context, card_types, tokens, outputs)
    graph = _Graph.from_address(reservation.graph)
    with measure.stored_tensors(context, card_types) as stored:
        on_cards = computed | stored.sliced
        all_nodes = graph.nodes[: graph.node_count]
        nodes = [node for node in all_nodes if _storage(node) in on_cards]
        tensors = _with_sources(nodes)
        # A draft may borrow tensors from its target, and those are not this context's to slice.
        borrows = any(_at(t).buffer and _storage(t) not in on_cards for t in tensors)
        if borrows or not nodes:
            return 0
        unplaced = [t for t in tensors if _storage(t) in on_cards and t not in stored.sliced]
        handovers = _handovers(all_nodes, nodes)
        unplaced += map(addressof, handovers)
        return _start(graph, nodes, unplaced, device, cards)


def rehearse(context: Any, cards: Sequence[VirtualDevice], outputs: int) -> int:
    """The bytes that each card allocates when the first full micro-batch comes.

    Raises RefusedError if the engine would abort. Outside tensor mode there is nothing to do.
    """
    device = measure.meta_device(context)
    if device is None:
        return 0
    # A single token for each slot takes other operations than a prompt does.
    batches = (llama_cpp.llama_n_seq_max(context), measure.prompt_tokens(context))
    return max(_rehearse_batch(context, device, cards, tokens, outputs) for tokens in batches)


def rehearse_lone_request(context: Any, cards: Sequence[VirtualDevice]) -> None:
    """Raises RefusedError if a short request would abort. The context must have one slot."""
    if device := measure.meta_device(context):
        for tokens in _SHORT_BATCHES:
            _rehearse_batch(context, device, cards, min(tokens, measure.prompt_tokens(context)), 1)
