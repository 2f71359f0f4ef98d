"""Where CUDA's kernels refuse a shape or need more room. ROCm and MUSA are built from them.

Mirrors ggml-cuda.cu: ggml_backend_cuda_device_supports_op; lightning-indexer.cu: *_supported
Mirrors fattn.cu: *_get_best_fattn_kernel, *_get_alloc_size; fattn-common.cuh: *_f16_extra_data
"""

import math
from collections.abc import Callable

from layerdeck.base.ggml_types import BY_ID
from layerdeck.base.units import round_up
from layerdeck.engine.native.nodes import CODES, tensor_at, type_of, values_are_keys
from layerdeck.engine.native.structs import Tensor

# Keys of these sizes only run with query heads in groups, and this is the step of a group's size.
_GROUP_STEPS = {192: 8, 320: 32, 512: 1, 576: 1}
_CACHE_STEP = 256
_INDEXER_TYPES = frozenset({"F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"})


def _is_aligned(tensor: Tensor) -> bool:
    return BY_ID[tensor.type].quantized or all(stride % 16 == 0 for stride in tensor.nb[1:])


def _runs_attention(node: Tensor) -> bool:
    queries, keys, values = (tensor_at(source) for source in node.src[:3])
    mask = tensor_at(node.src[3]) if node.src[3] else None
    rows = tensor_at(node.src[5]) if node.src[5] else None
    head = keys.ne[0]
    mask_for_each_head = mask is not None and mask.ne[2] != 1
    if rows is not None and (mask is None or mask_for_each_head or head in (40, 72)):
        return False
    has_position_bias, caps_scores = node.op_params[1], node.op_params[2]
    if mask_for_each_head and caps_scores and head not in (128, 256):
        return False
    if head not in _GROUP_STEPS:
        return True
    if mask is None or mask_for_each_head or has_position_bias:
        return False
    group = queries.ne[2] // keys.ne[2]
    cells = keys.ne[1] if rows is None else rows.ne[0]
    return (
        group >= 2
        and group % _GROUP_STEPS[head] == 0
        and cells % _CACHE_STEP == 0
        and all(map(_is_aligned, (queries, keys, values, mask)))
    )


def _runs_lookup(node: Tensor) -> bool:
    table = node.src[0]
    return type_of(table) not in ("IQ4_NL", "MXFP4") or tensor_at(table).ne[0] % 256 == 0


def _runs_scan(node: Tensor) -> bool:
    state_size, head_size, heads = tensor_at(node.src[0]).ne[:3]
    is_mamba2 = tensor_at(node.src[3]).ne[0] == 1
    if is_mamba2:
        return state_size in (64, 96, 128, 256) and head_size % 16 == 0
    snapshots, groups = node.op_params[0], tensor_at(node.src[4]).ne[1]
    return snapshots <= 1 and (state_size, head_size, groups) == (16, 1, 1) and heads % 128 == 0


def _runs_convolution(node: Tensor) -> bool:
    return bool(tensor_at(node.src[0]).ne[1] % 128 == 0)


def _runs_indexer(node: Tensor) -> bool:
    queries, keys = tensor_at(node.src[0]), tensor_at(node.src[1])
    return (
        queries.ne[0] == 128
        and queries.ne[1] in (4, 32, 64)
        and type_of(node.src[1]) in _INDEXER_TYPES
        and _is_aligned(queries)
        and _is_aligned(keys)
    )


LIMITS: dict[int, Callable[[Tensor], bool]] = {
    CODES["FLASH_ATTN_EXT"]: _runs_attention,
    CODES["GET_ROWS"]: _runs_lookup,
    CODES["SSM_SCAN"]: _runs_scan,
    CODES["SSM_CONV"]: _runs_convolution,
    CODES["LIGHTNING_INDEXER"]: _runs_indexer,
}


def converted_cache(attention: Tensor) -> int:
    """Bytes for an F16 copy of a layer's cache, if it has another type."""
    caches = attention.src[1:2] if values_are_keys(attention) else attention.src[1:3]
    converted = (tensor_at(cache) for cache in caches if type_of(cache) != "F16")
    return sum(round_up(2 * math.prod(cache.ne), 128) for cache in converted)
