"""The scratch that Metal's kernels take in the compute buffer. Read from source, never run.

Mirrors ggml-metal.cpp: *_buffer_type_get_alloc_size; ggml-metal-ops.cpp: *_extra_*
"""

import math
from collections.abc import Callable

from layerdeck.base.ggml_types import BY_ID
from layerdeck.engine.native.nodes import CODES, tensor_at, type_of, values_are_keys
from layerdeck.engine.native.structs import Tensor

_HALF, _WORD = 2, 4  # bytes of an F16, and of an F32 or I32
_PADDING_CELLS = 64
_WORK_GROUPS = 32
_MOST_SPARSE_CELLS = 4096


def _whole_steps(count: int, step: int) -> int:
    return -(-count // step)


def _cache_copies(node: Tensor) -> int:
    """Bytes for a layer's cache as F16, whatever its type, and again for each slot sharing it."""
    total = 0
    for source in node.src[1:2] if values_are_keys(node) else node.src[1:3]:
        head, cells, heads, streams = tensor_at(source).ne
        copied_cells = cells * streams
        if node.src[5]:
            copied_cells += math.prod(tensor_at(node.src[5]).ne)
        total += _HALF * head * heads * copied_cells
    return total


def _cache_padding(node: Tensor) -> int:
    keys, values = tensor_at(node.src[1]), tensor_at(node.src[2])
    converted = BY_ID[keys.type].quantized
    total = 0
    for cache in (keys, keys if values_are_keys(node) else values):
        cell = _HALF * cache.ne[0] if converted else cache.nb[1]
        total += _PADDING_CELLS * cell * cache.ne[2] * cache.ne[3]
    return total


def _mask_tables(node: Tensor) -> int:
    """Bytes for the mask's padding, a flag for each block, and sparse attention's cells."""
    if not node.src[3]:
        return 0
    queries, mask = tensor_at(node.src[0]), tensor_at(node.src[3])
    few_tokens = queries.ne[1] < 20 and queries.ne[0] % 32 == 0
    block_tokens, block_cells = (1, 32) if few_tokens else (8, 64)
    blocks = _whole_steps(queries.ne[1], block_tokens) * _whole_steps(mask.ne[0], block_cells)
    rows = math.prod(mask.ne[1:])
    total: int = _PADDING_CELLS * _HALF * rows + blocks * mask.ne[2] * mask.ne[3]
    sparse_cells = node.op_params[4]
    if not node.src[5] and 0 < sparse_cells <= _MOST_SPARSE_CELLS:
        total += _WORD * sparse_cells * rows
    return total


def _attention(node: Tensor) -> int:
    _, tokens, heads, streams = tensor_at(node.src[0]).ne
    value_size = tensor_at(node.src[2]).ne[0]
    partial_sums: int = _WORD * min(tokens, 32) * heads * streams * _WORK_GROUPS * (value_size + 2)
    return _cache_copies(node) + _cache_padding(node) + _mask_tables(node) + partial_sums


def _expert_tables(node: Tensor) -> int:
    """Bytes for the tables of which rows each expert computes, and in which tiles of 32."""
    experts: int = tensor_at(node.src[0]).ne[2]
    rows: int = math.prod(tensor_at(node.src[2]).ne)
    tiles = min(rows, _whole_steps(rows, 32) + min(experts, rows) - 1)
    return _WORD * (1 + 3 * tiles + rows + experts)


def _second_copy(node: Tensor) -> int:
    return int(_WORD * math.prod(node.ne))


def _two_rankings(node: Tensor) -> int:
    """Bytes for TOP_K beyond its result. It sorts everything, between two buffers."""
    return int(_WORD * (2 * math.prod(tensor_at(node.src[0]).ne) - math.prod(node.ne)))


SCRATCH: dict[int, Callable[[Tensor], int]] = {
    CODES["FLASH_ATTN_EXT"]: _attention,
    CODES["MUL_MAT_ID"]: _expert_tables,
    CODES["CUMSUM"]: _second_copy,
    CODES["ARGSORT"]: _second_copy,
    CODES["TOP_K"]: _two_rankings,
}


def _runs_attention(node: Tensor) -> bool:
    gathers_rows = bool(node.src[5])
    return not gathers_rows or type_of(node.src[1]) not in ("F32", "BF16")


LIMITS: dict[int, Callable[[Tensor], bool]] = {CODES["FLASH_ATTN_EXT"]: _runs_attention}
