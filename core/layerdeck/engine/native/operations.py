"""How a described back end answers the scheduler's questions about a graph's operations."""

import math
from collections.abc import Mapping
from ctypes import c_int
from itertools import count, takewhile

from layerdeck.base.ggml_types import BY_ID
from layerdeck.base.units import round_up
from layerdeck.engine.native import ggml
from layerdeck.engine.native.structs import Tensor
from layerdeck.hardware import backends, hexagon
from layerdeck.hardware.backends import Backend

_NAMES = takewhile(lambda name: name != b"GLU", (ggml.operation_name(code) for code in count()))
_CODES = {name.decode(): code for code, name in enumerate(_NAMES)}
NONE, MUL_MAT, MUL_MAT_ID = _CODES["NONE"], _CODES["MUL_MAT"], _CODES["MUL_MAT_ID"]
GET_ROWS, SET_ROWS, ROPE = _CODES["GET_ROWS"], _CODES["SET_ROWS"], _CODES["ROPE"]
ATTENTION = _CODES["FLASH_ATTN_EXT"]
CHECKED = frozenset({MUL_MAT, MUL_MAT_ID, GET_ROWS, SET_ROWS, ATTENTION})  # all else is supported
_OP_OFFSET = Tensor.op.offset
_F16 = 1
_at = Tensor.from_address
_int_at = c_int.from_address


def operation_of(address: int) -> int:
    return _int_at(address + _OP_OFFSET).value


class Operations:
    """Each method takes a tensor's address, and is called thousands of times in a dry run."""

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

    def supports(self, _device: int, address: int) -> bool:
        code = operation_of(address)
        if code not in CHECKED:
            return True
        node = _at(address)
        if code == SET_ROWS:
            return BY_ID[node.type].name in self._backend.cache_types
        if code != ATTENTION:
            return BY_ID[_int_at(node.src[0]).value].name in self._source_types[code]
        if node.src[5] and not self._backend.attention_gathers_rows:
            return False
        keys, values = _at(node.src[1]), _at(node.src[2])
        heads = self._backend.attention_heads
        return self._backend.runs_attention(BY_ID[keys.type].name, BY_ID[values.type].name) and (
            heads is None or (keys.ne[0], values.ne[0]) in heads
        )

    def offloads(self, _device: int, address: int) -> bool:
        node = _at(address)
        if node.op == MUL_MAT:
            batch = node.ne[1]
        elif node.op == MUL_MAT_ID:
            batch = node.ne[2]
        elif node.op == GET_ROWS or self._backend.offloads == "matmuls":
            return False
        else:
            batch = node.ne[2] if node.op == ROPE else math.prod(node.ne[1:])
        return bool(batch >= self._least_batch)

    def allocation_size(self, _buffer_type: int, address: int) -> int:
        size: int = ggml.tensor_bytes(address)
        node = _at(address)
        if node.op == ATTENTION and self._backend.attention_converts_cache:
            return _with_converted_cache(node, size)
        kind = BY_ID[node.type]
        stored = node.op == NONE and not node.view_src
        if self.size_rule and (stored if self._tiles else kind.quantized):
            return self.size_rule(kind, node.ne[:], size)
        return size


def _with_converted_cache(node: Tensor, size: int) -> int:
    keys, values = _at(node.src[1]), _at(node.src[2])
    values_are_keys = values.view_src and (
        values.view_src == node.src[1]
        or (values.view_src, values.view_offs) == (keys.view_src, keys.view_offs)
    )
    for cache in (keys,) if values_are_keys else (keys, values):
        if cache.type != _F16:
            size = round_up(size, 128) + 2 * math.prod(cache.ne)
    return size
