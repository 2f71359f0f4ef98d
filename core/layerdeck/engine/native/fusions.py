"""The runs of nodes that CUDA and Metal turn into one kernel, and what that keeps in memory.

A fused kernel reads its inputs while it writes its result, so they can't share a place in the
compute buffer. The back end tells the scheduler so before anything is allocated, and so do we.

Mirrors ggml-cuda.cu: *_graph_optimize, *_match_*, *_should_fuse_mul_mat, *_mul_mat_q_*, *_topk_*
Mirrors topk-moe.cu: *_should_use_*; ggml-metal-fusion.cpp: ggml_metal_fusions, *_alloc_deps
"""

import re
from collections.abc import Iterable, Sequence
from ctypes import POINTER, c_bool, c_int, c_void_p

from layerdeck.base.ggml_types import BY_ID
from layerdeck.engine.native import ggml, structs
from layerdeck.engine.native.nodes import (
    CODES,
    is_contiguous,
    node_array,
    operations_of,
    tensor_at,
    type_of,
    variant_of,
)

_GATES = (b"SWIGLU", b"GEGLU", b"SWIGLU_OAI", b"SWIGLU_CLAMP")
_TILE_ROWS = 128
_MOST_SUMMED_EXPERTS = 15
_ROUTED_EXPERT_COUNTS = frozenset({2**power for power in range(10)} | {288, 384, 576})
_INTS = POINTER(c_int)
_can_fuse = ggml.function(
    "ggml_can_fuse_subgraph_ext", c_bool, c_void_p, _INTS, c_int, _INTS, _INTS, c_int
)


def _pattern(text: str) -> re.Pattern[bytes]:
    """A regular expression over `operations_of`, written with the names of operations."""
    spelled = re.sub(r"[A-Z][A-Z_]+", lambda name: rf"\x{CODES[name[0]]:02x}", text)
    return re.compile(spelled.encode(), re.VERBOSE)


_ROUTED_GATE = _pattern("MUL_MAT_ID MUL_MAT_ID GLU")
_ROUTED_PAIR = _pattern("MUL_MAT_ID MUL_MAT_ID")
_DENSE_GATE = _pattern("MUL_MAT MUL_MAT GLU")
_PLAIN_GATE = _pattern("MUL_MAT MUL_MAT GLU | MUL_MAT_ID MUL_MAT_ID GLU")
_SCALED_GATE = _pattern("(MUL_MAT MUL){2} GLU | (MUL_MAT_ID RESHAPE REPEAT GET_ROWS MUL){2} GLU")
_EXPERT_SUM = _pattern("MUL VIEW VIEW (?:VIEW | ADD)+")
_ROUTER = _pattern(
    "(?:SOFT_MAX | UNARY SQRT?) RESHAPE ADD? ARGSORT (VIEW) GET_ROWS"
    "(?:RESHAPE SUM_ROWS CLAMP DIV RESHAPE)? SCALE?"
)
_METAL_RUN = _pattern(
    "|".join(
        (
            "(?:NORM | RMS_NORM) (?:MUL ADD? | SCALE)",
            "ADD{2,7}",
            "MUL_MAT ADD",
            "GATED_DELTA_NET CPY",
            "SSM_CONV UNARY",
            "(?:SOFT_MAX RESHAPE | UNARY SQRT? RESHAPE ADD) ARGSORT VIEW GET_ROWS"
            " (?:RESHAPE SUM_ROWS (?:CLAMP | SCALE) DIV RESHAPE)? SCALE?",
            *(f"MUL VIEW{{{used}}} ADD{{{used - 1}}}" for used in range(2, 9)),
        )
    )
)


def _ints(values: Sequence[int]) -> object:
    return (c_int * len(values))(*values)


def _is_gate(first: int, second: int, gate: int) -> bool:
    """Whether a gate joins two products of one input with weights of one type and shape."""
    one, other = tensor_at(first), tensor_at(second)
    weights, other_weights = tensor_at(one.src[0]), tensor_at(other.src[0])
    swapped = tensor_at(gate).op_params[1]
    return (
        variant_of(gate) in _GATES
        and not swapped
        and one.src[1:3] == other.src[1:3]
        and weights.type == other_weights.type
        and weights.ne[:] == other_weights.ne[:]
    )


def _scales_each_expert(product: int) -> bool:
    experts, factors = tensor_at(product).src[:2]
    shape = tensor_at(experts).ne[:]
    return bool(
        tensor_at(factors).ne[:] == [1, *shape[1:]]
        and is_contiguous(factors)
        and is_contiguous(experts)
    )


class Split:
    """The part of a graph that one device computes, as the scheduler offers it for changes."""

    def __init__(self, graph: int, params: int) -> None:
        self._graph = graph
        self._params = structs.GraphOptimizeParams.from_address(params)
        self._nodes: list[int] = node_array(graph)[:]
        self._operations = operations_of(self._nodes)

    def fuse_as_cuda(self, gate_types: frozenset[str]) -> None:
        self._pair_shared_experts()
        self._fuse_gates(gate_types)
        self._fuse_expert_sums()
        self._fuse_routers()

    def fuse_as_metal(self) -> None:
        """Keep the inputs of each run until its end. Metal tells a run by its operations alone."""
        for found in _METAL_RUN.finditer(self._operations):
            run = self._nodes[found.start() : found.end()]
            inputs = (source for node in run for source in tensor_at(node).src[:])
            self._keep((source for source in inputs if source not in run), run[-1])

    def _keep(self, tensors: Iterable[int], until: int) -> None:
        add, scheduler = self._params.add_alloc_dep, self._params.user_data
        for tensor in dict.fromkeys(tensors):
            if tensor:
                add(scheduler, tensor, until)

    def _keep_with_inputs(self, start: int, end: int, until: int) -> None:
        kept = []
        for node in self._nodes[start:end]:
            kept += [node, *tensor_at(node).src[:3]]  # No fused node has more inputs.
        self._keep(kept, until)

    def _is_closed(self, positions: Sequence[int], results: Sequence[int]) -> bool:
        """Whether the rest of the graph reads none of these nodes but the results."""
        operations = _ints([self._operations[position] for position in positions])
        members, count = _ints(positions), len(positions)
        return bool(
            _can_fuse(self._graph, members, count, operations, _ints(results), len(results))
        )

    def _pair_shared_experts(self) -> None:
        """Move a shared expert up to routed ones of its shape, since one kernel computes both."""
        for routed in _ROUTED_GATE.finditer(self._operations):
            start, after = routed.span()
            next_layer = _ROUTED_PAIR.search(self._operations, after)
            end = next_layer.start() if next_layer else len(self._nodes)
            for shared in _DENSE_GATE.finditer(self._operations, after, end):
                if self._are_twins(start, shared.start()):
                    self._move(shared.start(), shared.end(), after)
                    self._keep(tensor_at(self._nodes[start]).src[1:3], self._nodes[after + 2])
                    break

    def _move(self, start: int, end: int, to: int) -> None:
        nodes, operations = self._nodes, self._operations
        nodes[to:end] = nodes[start:end] + nodes[to:start]
        node_array(self._graph)[to:end] = nodes[to:end]
        moved = operations[start:end] + operations[to:start]
        self._operations = operations[:to] + moved + operations[end:]

    def _are_twins(self, routed_at: int, shared_at: int) -> bool:
        routed = self._nodes[routed_at : routed_at + 3]
        shared = self._nodes[shared_at : shared_at + 3]
        routed_product, shared_product = tensor_at(routed[0]), tensor_at(shared[0])
        weights, shared_weights = tensor_at(routed_product.src[0]), tensor_at(shared_product.src[0])
        routed_input = tensor_at(routed_product.src[1])
        positions = [*range(routed_at, routed_at + 3), *range(shared_at, shared_at + 3)]
        return (
            bool(weights.buffer)  # Weights that are copied from the host for each batch have none.
            and BY_ID[weights.type].quantized
            and (weights.type, weights.ne[:2]) == (shared_weights.type, shared_weights.ne[:2])
            and routed_input.op == CODES["RESHAPE"]
            and routed_input.src[0] == shared_product.src[1]
            and _is_gate(*routed)
            and _is_gate(*shared)
            and tensor_at(routed[2]).op_params[:4] == tensor_at(shared[2]).op_params[:4]
            and self._is_closed(positions, [routed_at + 2, shared_at + 2])
        )

    def _fuse_gates(self, gate_types: frozenset[str]) -> None:
        """Fuse the gate and up projections of a feed-forward block with their GLU."""
        for pattern, types in ((_PLAIN_GATE, gate_types), (_SCALED_GATE, gate_types & {"NVFP4"})):
            for found in pattern.finditer(self._operations):
                start, last = found.start(), found.end() - 1
                middle = (start + last) // 2
                first, second, gate = self._nodes[start], self._nodes[middle], self._nodes[last]
                weights = tensor_at(first).src[0]
                halves = {self._nodes[middle - 1], self._nodes[last - 1]}
                if (
                    type_of(weights) in types
                    and tensor_at(weights).ne[1] % _TILE_ROWS == 0
                    and set(tensor_at(gate).src[:2]) == halves
                    and _is_gate(first, second, gate)
                ):
                    self._keep_with_inputs(start, last, gate)

    def _fuse_expert_sums(self) -> None:
        """Fuse the weighted sum of the experts' results: upstream's moe_weighted_reduction."""
        for found in _EXPERT_SUM.finditer(self._operations):
            start = found.start()
            product = tensor_at(self._nodes[start])
            used = product.ne[1]
            last = start + 2 * used - 1
            if not 2 <= used <= _MOST_SUMMED_EXPERTS or last >= found.end():
                continue
            if not _scales_each_expert(self._nodes[start]):
                continue
            kept = product.src[:2]
            follows_product = start > 0 and self._operations[start - 1] == CODES["MUL"]
            earlier = self._nodes[start - 1]
            if follows_product and earlier == kept[0] and _scales_each_expert(earlier):
                kept = [*tensor_at(earlier).src[:2], kept[1]]
                start -= 1
            if self._is_closed(range(start, last + 1), [last]):
                self._keep(kept, self._nodes[last])

    def _fuse_routers(self) -> None:
        """Fuse the choice of experts, from their scores to their weights: upstream's topk_moe."""
        for found in _ROUTER.finditer(self._operations):
            start, end = found.span()
            chosen = tensor_at(self._nodes[found.start(1)])
            has_root = self._operations[start + 1] == CODES["SQRT"]
            scorings = (b"SOFTPLUS",) if has_root else (b"SOFT_MAX", b"SIGMOID")
            if (
                variant_of(self._nodes[start]) in scorings
                and chosen.nb[1] // chosen.nb[0] in _ROUTED_EXPERT_COUNTS
                and self._is_closed(range(start, end), [found.start(1), end - 1])
            ):
                # CUDA keeps them until the node after the run. If the run ends the split, that
                # node is the next split's first, which follows in the whole graph's array.
                self._keep_with_inputs(start, end, node_array(self._graph, beyond=1)[end])
