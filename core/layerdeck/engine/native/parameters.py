"""Turns a placement and settings into the engine's parameter structs.

Mirrors common.cpp: common_*_params_to_llama; server-context.cpp: server_output_limits
Mirrors speculative.cpp: common_speculative_get_output_limits, common_base_params_to_speculative
"""

import ctypes
from collections.abc import Sequence
from ctypes import c_float, c_void_p
from typing import Any

import llama_cpp

from layerdeck.base.ggml_types import BY_NAME
from layerdeck.base.units import MIB
from layerdeck.engine.native.structs import TensorBuftOverride
from layerdeck.plan import speculation
from layerdeck.plan.settings import Settings

SPLIT_MODES = {"none": 0, "layer": 1, "row": 2, "tensor": 3}
FLASH_ATTENTION = {"auto": -1, "off": 0, "on": 1}
_LOAD_MODES = {
    "auto": llama_cpp.LLAMA_LOAD_MODE_AUTO,
    "none": llama_cpp.LLAMA_LOAD_MODE_NONE,
    "mmap": llama_cpp.LLAMA_LOAD_MODE_MMAP,
    "mlock": llama_cpp.LLAMA_LOAD_MODE_MLOCK,
    "mmap+mlock": llama_cpp.LLAMA_LOAD_MODE_MMAP_MLOCK,
    "dio": llama_cpp.LLAMA_LOAD_MODE_DIRECT_IO,
}
_LAZY_MODES = {
    "auto": llama_cpp.LLAMA_LAZY_MODE_AUTO,
    "on": llama_cpp.LLAMA_LAZY_MODE_ON,
    "off": llama_cpp.LLAMA_LAZY_MODE_OFF,
}
_POOLING_TYPES = {
    "none": llama_cpp.LLAMA_POOLING_TYPE_NONE,
    "mean": llama_cpp.LLAMA_POOLING_TYPE_MEAN,
    "cls": llama_cpp.LLAMA_POOLING_TYPE_CLS,
    "last": llama_cpp.LLAMA_POOLING_TYPE_LAST,
    "rank": llama_cpp.LLAMA_POOLING_TYPE_RANK,
}


class NativeArrays:
    """The null-terminated arrays that the engine points into for as long as a model lives."""

    def __init__(self, devices: Sequence[int] | None, rules: Sequence[tuple[str, int]]) -> None:
        self._devices = None if devices is None else (c_void_p * (len(devices) + 1))(*devices)
        entries = [TensorBuftOverride(pattern.encode(), kind) for pattern, kind in rules]
        self._rules = (TensorBuftOverride * (len(rules) + 1))(*entries)

    def fill(self, parameters: Any) -> None:
        if self._devices is not None:
            parameters.devices = ctypes.addressof(self._devices)
        parameters.tensor_buft_overrides = ctypes.addressof(self._rules)


def split_array(shares: Sequence[float]) -> Any:
    return (c_float * llama_cpp.llama_max_devices())(*shares)


def model_fields(settings: Settings) -> dict[str, Any]:
    return {
        "load_mode": _LOAD_MODES[settings.load_mode],
        "lazy_mode": _LAZY_MODES[settings.lazy_mode],
        "use_extra_bufts": settings.repack,
        "no_host": not settings.pinned_host,
        "load_mtp": speculation.MTP in speculation.active_types(settings),
    }


def _output_fields(settings: Settings) -> dict[str, Any]:
    if settings.embedding or settings.reranking:
        # Every token has an output, and a text must fit in one micro-batch.
        batch = min(settings.batch, settings.micro_batch)
        pooling = "rank" if settings.reranking else settings.pooling
        return {
            "embeddings": True,
            "pooling_type": _POOLING_TYPES.get(pooling, llama_cpp.LLAMA_POOLING_TYPE_UNSPECIFIED),
            "n_batch": batch,
            "n_outputs_max": batch,
            "n_outputs_max_per_seq": 1,
        }
    if settings.pooling not in ("", "none"):
        return {"n_outputs_max": settings.batch, "n_outputs_max_per_seq": 1}
    for_each_slot = 1 + speculation.longest_draft(settings)
    return {
        "n_outputs_max": min(settings.batch, settings.sequences * for_each_slot),
        "n_outputs_max_per_seq": min(settings.batch, for_each_slot),
    }


def context_fields(settings: Settings) -> dict[str, Any]:
    """The fields of llama_context_params as llama-server sets them, not as the library does."""
    return {
        "n_ctx": settings.context,
        "n_batch": settings.batch,
        "n_ubatch": settings.micro_batch,
        "n_seq_max": settings.sequences,
        "n_rs_seq": speculation.state_snapshots(settings),
        "kv_unified": settings.unified,
        "type_k": BY_NAME[settings.cache_k.upper()].id,
        "type_v": BY_NAME[settings.cache_v.upper()].id,
        "flash_attn_type": FLASH_ATTENTION[settings.flash_attention],
        "offload_kqv": settings.kv_offload,
        "op_offload": settings.op_offload,
        "swa_full": settings.swa_full,
        "moe_cache_size": settings.moe_cache_mib * MIB,
        "moe_cache_cpu_share": settings.moe_cache_cpu_share,
        **_output_fields(settings),
    }


def draft_context_fields(settings: Settings) -> dict[str, Any]:
    """The fields of a draft's context, from the settings of the draft's own plan."""
    types = speculation.active_types(settings)
    for_each_slot = 1 + speculation.draft_max(settings) if types & speculation.BLOCK_TYPES else 1
    fields = context_fields(settings) | {
        "n_rs_seq": 0,
        "n_outputs_max": settings.sequences * for_each_slot,
        "n_outputs_max_per_seq": for_each_slot,
    }
    if speculation.MTP in types:
        fields["ctx_type"] = llama_cpp.LLAMA_CONTEXT_TYPE_MTP
    return fields


def assign(parameters: Any, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        getattr(parameters, name)  # a struct takes any misspelt name without complaint
        setattr(parameters, name, value)
