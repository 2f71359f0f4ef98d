"""How a described back end answers the scheduler's questions about a graph's operations.

Mirrors ggml-cuda.cu: *_supports_op, *_offload_op, get_op_batch_size, *_get_alloc_size
"""

import math
import re
from collections.abc import Mapping

from layerdeck.base.ggml_types import BY_ID
from layerdeck.engine.native import cuda, fusions, ggml, metal
from layerdeck.engine.native.nodes import CODES, operation_of, tensor_at, type_of
from layerdeck.engine.native.structs import BufferType
from layerdeck.hardware import backends, hexagon
from layerdeck.hardware.backends import Backend

NONE, MUL_MAT, MUL_MAT_ID = CODES["NONE"], CODES["MUL_MAT"], CODES["MUL_MAT_ID"]
GET_ROWS, SET_ROWS, ROPE = CODES["GET_ROWS"], CODES["SET_ROWS"], CODES["ROPE"]
ATTENTION = CODES["FLASH_ATTN_EXT"]
# The scheduler puts each node with its weights, except these. The value is the weights' position.
SMALL_WEIGHTS = {ROPE: 2, ATTENTION: 4}
_LIMITS = {"cuda": cuda.LIMITS, "metal": metal.LIMITS}
# Every other operation is taken to be supported.
CHECKED = frozenset({MUL_MAT, MUL_MAT_ID, GET_ROWS, SET_ROWS, ATTENTION}.union(*_LIMITS.values()))


class Operations:
    """A virtual device's callbacks. They take addresses, and run thousands of times a dry run."""

    def __init__(self, backend: Backend, env: Mapping[str, str]) -> None:
        self._backend = backend
        self._source_types = {
            MUL_MAT: backend.matmul_types,
            MUL_MAT_ID: backend.expert_types,
            GET_ROWS: backend.lookup_types,
        }
        least = env.get("GGML_OP_OFFLOAD_MIN_BATCH", "")
        self._least_batch = int(least) if least.isdecimal() else 32
        self._tiles = backend is backends.HEXAGON
        untiled = self._tiles and hexagon.switched_off(env, "GGML_HEXAGON_RT_REPACK")
        self.size_rule = None if untiled else backend.size_rule
        self._limits = _LIMITS.get(backend.kernels or "", {})
        self._scratch = metal.SCRATCH if backend.kernels == "metal" else {}
        if backend.attention_converts_cache:
            self._scratch = {ATTENTION: cuda.converted_cache}
        self.adds_to_sizes = bool(self.size_rule or self._scratch)
        self.fuses = backend.kernels is not None
        if backend.kernels == "cuda":
            self.fuses = not re.match(r"0*[1-9]", env.get("GGML_CUDA_DISABLE_FUSION", ""))

    def graph_optimize(self, _backend: int, graph: int, params: int) -> None:
        split = fusions.Split(graph, params)
        if self._backend.kernels == "metal":
            split.fuse_as_metal()
        else:
            split.fuse_as_cuda(self._backend.fused_gate_types)

    def supports_op(self, device: int, address: int) -> bool:
        """Whether the device takes the node. CUDA leaves one whose weights another card holds."""
        code = operation_of(address)
        if code in SMALL_WEIGHTS and self._backend.kernels == "cuda":
            weights = tensor_at(address).src[SMALL_WEIGHTS[code]]
            if weights and self._is_on_another_card(weights, device):
                return False
        return code not in CHECKED or self.has_kernel(address)

    def _is_on_another_card(self, tensor: int, device: int) -> bool:
        buffer = tensor_at(tensor).buffer
        if not buffer:
            return False
        kind = ggml.buffer_type_of(buffer)
        name = ggml.buffer_type_name(kind).decode()
        is_card = re.fullmatch(f"{self._backend.prefix}[0-9]+", name)
        return bool(is_card) and BufferType.from_address(kind).device != device

    def has_kernel(self, address: int) -> bool:
        code = operation_of(address)
        node = tensor_at(address)
        if code in self._limits and not self._limits[code](node):
            return False
        if code in self._source_types:
            return type_of(node.src[0]) in self._source_types[code]
        if code == SET_ROWS:
            return type_of(address) in self._backend.cache_types
        if code != ATTENTION:
            return True
        if node.src[5] and not self._backend.attention_gathers_rows:
            return False
        keys, values = tensor_at(node.src[1]), tensor_at(node.src[2])
        heads = self._backend.attention_heads
        return self._backend.runs_attention(BY_ID[keys.type].name, BY_ID[values.type].name) and (
            heads is None or (keys.ne[0], values.ne[0]) in heads
        )

    def offload_op(self, _device: int, address: int) -> bool:
        node = tensor_at(address)
        if node.op == MUL_MAT:
            batch = node.ne[1]
        elif node.op == MUL_MAT_ID:
            batch = node.ne[2]
        elif node.op == GET_ROWS or self._backend.offloads == "matmuls":
            return False
        else:
            batch = node.ne[2] if node.op == ROPE else math.prod(node.ne[1:])
        return bool(batch >= self._least_batch)

    def get_alloc_size(self, _buffer_type: int, address: int) -> int:
        size: int = ggml.tensor_bytes(address)
        node = tensor_at(address)
        if node.op in self._scratch:
            return size + self._scratch[node.op](node)
        kind = BY_ID[node.type]
        stored = node.op == NONE and not node.view_src
        if self.size_rule and (stored if self._tiles else kind.quantized):
            return self.size_rule(kind, node.ne[:], size)
        return size
