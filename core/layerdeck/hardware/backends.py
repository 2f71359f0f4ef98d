"""What each llama.cpp back end does to memory. One description each, read from its source.

Mirrors ggml-*.cpp: *_supports_op*, *_offload_op, *_get_alloc_size, *_get_alignment, *_get_props
Mirrors ggml-cuda.cu: *_supports_op, *_get_alloc_size; ggml-metal-device.m: *_supports_op
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from layerdeck.base.errors import InputError
from layerdeck.base.ggml_types import BY_NAME, GgmlType
from layerdeck.base.units import GIB, MIB, round_up
from layerdeck.hardware import hexagon

Kind = Literal["cpu", "gpu", "npu"]
Kernels = Literal["cuda", "metal"]
SizeRule = Callable[[GgmlType, Sequence[int], int], int]  # (type, shape, plain bytes) -> bytes


def _types(names: str) -> frozenset[str]:
    return frozenset(BY_NAME[name].name for name in names.split())


_EVERY = frozenset(BY_NAME)
_FLOATS = _types("F32 F16 BF16")
_LEGACY = _types("Q4_0 Q4_1 Q5_0 Q5_1 Q8_0")
_K_QUANTS = _types("Q2_K Q3_K Q4_K Q5_K Q6_K")
_I_QUANTS = _types("IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S IQ4_NL IQ4_XS")
_COMMON = _FLOATS | _LEGACY | _K_QUANTS | _I_QUANTS | _types("MXFP4 Q1_0")
_NEWEST = _types("NVFP4 Q2_0")
_TERNARY = _types("TQ1_0 TQ2_0")
_CACHES = _FLOATS | _LEGACY | _types("IQ4_NL")
_INDICES = _types("I32")


def _pad_last_row(kind: GgmlType, shape: Sequence[int], nbytes: int) -> int:
    """Quantized kernels read rows in steps of 512 weights."""
    return nbytes + kind.size([-shape[0] % 512]) if kind.quantized else nbytes


def _carve_slack(kind: GgmlType, shape: Sequence[int], nbytes: int) -> int:
    """Quantized tensors are cut into up to five aligned parts."""
    return nbytes + 4 * 128 if kind.quantized else nbytes


@dataclass(frozen=True, eq=False)
class Backend:
    title: str
    prefix: str  # of its device names
    kind: Kind = "gpu"
    name_tail: str = "[0-9]{1,2}"
    buffer: str = "{name}"  # the name that -ot takes
    pinned_buffer: str | None = None  # page-locked host memory, used for CPU weights
    alignment: int = 128
    size_rule: SizeRule | None = None
    largest_buffer: int | None = None
    offloads: Literal["never", "matmuls", "all"] = "all"  # CPU weights' ops, in prompt batches
    pipelines: bool = True
    allows_mmap: bool = True
    maps_weights: bool = False  # uses the mapped file in place
    reads_host: bool = False  # computes on its pinned buffer in place
    shares_host_memory: bool = False
    overhead: int = 0  # a typical driver context, outside every buffer
    matmul_types: frozenset[str] = _EVERY
    expert_types: frozenset[str] = _EVERY
    lookup_types: frozenset[str] = _EVERY
    cache_types: frozenset[str] = _EVERY
    attention_types: frozenset[str] = _EVERY
    attention_needs_one_type: bool = False
    attention_heads: frozenset[tuple[int, int]] | None = None  # (K, V) sizes; None for any
    attention_converts_cache: bool = False  # to F16, inside the compute buffer
    attention_gathers_rows: bool = False  # of a cache that slots share
    kernels: Kernels | None = None  # whose limits and scratch apply, beyond the fields above
    fused_gate_types: frozenset[str] = frozenset()  # of weights whose gate and up run as one
    splits_rows: bool = False
    has_known_speed: bool = True  # The speed estimate was compared with runs on it, or its like.

    def __reduce__(self) -> tuple[object, ...]:
        return _by_prefix, (self.prefix,)  # back ends compare by identity, in workers too

    def stored_size(self, kind: GgmlType, shape: Sequence[int], nbytes: int) -> int:
        padded = self.size_rule(kind, shape, nbytes) if self.size_rule and kind.known else nbytes
        return round_up(padded, self.alignment)

    def runs_attention(self, k_type: str, v_type: str) -> bool:
        return {k_type, v_type} <= self.attention_types and (
            k_type == v_type or not self.attention_needs_one_type
        )


CPU = Backend("CPU", "CPU", "cpu", name_tail="", alignment=32, offloads="never")
CUDA = Backend(
    "CUDA",
    "CUDA",
    pinned_buffer="CUDA_Host",
    size_rule=_pad_last_row,
    overhead=400 * MIB,
    matmul_types=_COMMON | _NEWEST | _types("Q8_K F8_E4M3"),
    expert_types=_COMMON | _NEWEST | _types("Q8_K F8_E4M3"),
    lookup_types=_COMMON | _INDICES | _types("Q2_0 F8_E4M3"),
    cache_types=_CACHES | _types("F8_E4M3"),
    attention_types=_FLOATS | _LEGACY | _types("F8_E4M3"),
    attention_heads=frozenset(
        {(size, size) for size in (40, 64, 72, 80, 96, 112, 128, 256, 512)}
        | {(192, 128), (320, 256), (576, 512)}
    ),
    attention_converts_cache=True,
    attention_gathers_rows=True,
    kernels="cuda",
    fused_gate_types=_types("Q4_K Q5_K Q6_K Q8_0 IQ4_XS NVFP4"),
)
ROCM = replace(
    CUDA,
    title="ROCm",
    prefix="ROCm",
    pinned_buffer="ROCm_Host",
    attention_gathers_rows=False,
    fused_gate_types=frozenset(),
)
MUSA = replace(ROCM, title="MUSA", prefix="MUSA", pinned_buffer="MUSA_Host")
VULKAN = Backend(
    "Vulkan",
    "Vulkan",
    pinned_buffer="Vulkan_Host",
    alignment=16,
    largest_buffer=GIB,
    overhead=200 * MIB,
    matmul_types=_COMMON | _NEWEST | _TERNARY,
    expert_types=_COMMON | _NEWEST | _TERNARY,
    lookup_types=_COMMON | _NEWEST | _TERNARY | _INDICES,
    cache_types=_CACHES,
    attention_types=_CACHES,
)
_METAL_TYPES = _COMMON | _types("Q2_0 TQ2_0")
METAL = Backend(
    "Metal",
    "MTL",
    alignment=32,
    offloads="matmuls",
    maps_weights=True,
    shares_host_memory=True,
    matmul_types=_METAL_TYPES,
    expert_types=_METAL_TYPES,
    lookup_types=_METAL_TYPES | _INDICES,
    cache_types=_CACHES,
    attention_types=_FLOATS | _LEGACY,
    attention_needs_one_type=True,
    attention_heads=frozenset(
        {(size, size) for size in (32, 40, 48, 64, 72, 80, 96, 112, 128, 192, 256, 320, 512, 576)}
        | {(96, 64), (128, 96), (192, 128), (320, 256), (576, 512)}
    ),
    attention_gathers_rows=True,
    kernels="metal",
)
SYCL = Backend(
    "SYCL",
    "SYCL",
    pinned_buffer="SYCL_Host",
    size_rule=_pad_last_row,
    overhead=300 * MIB,
    matmul_types=_COMMON | _NEWEST,
    expert_types=_COMMON | _NEWEST,
    lookup_types=_COMMON | _INDICES | _types("NVFP4"),
    cache_types=_CACHES,
    attention_types=_FLOATS | _LEGACY,
    attention_converts_cache=True,
    splits_rows=True,
)
OPENCL = Backend(
    "OpenCL",
    "GPUOpenCL",
    name_tail="",
    buffer="OpenCL",
    size_rule=_carve_slack,
    offloads="never",
    pipelines=False,
    allows_mmap=False,
    shares_host_memory=True,
    matmul_types=_FLOATS | _LEGACY | _K_QUANTS | _types("IQ4_NL MXFP4 Q1_0"),
    expert_types=_LEGACY | _types("Q4_K Q5_K Q6_K MXFP4"),
    lookup_types=_types("F32 F16 I32"),
    cache_types=_types("F32 F16 Q4_0 Q8_0"),
    attention_types=_types("F32 F16 Q4_0 Q8_0"),
    has_known_speed=False,
)
RPC = Backend(
    "RPC",
    "RPC",
    buffer="RPC{remote_index}[{endpoint}]",
    alignment=32,
    offloads="never",
    attention_gathers_rows=True,
)
HEXAGON = Backend(
    "Hexagon",
    "HTP",
    "npu",
    name_tail="[0-9]{1,2}(:[0-9]{1,2})?",
    pinned_buffer="{name}-HOST",
    size_rule=hexagon.tiled_size,
    offloads="never",
    allows_mmap=False,
    reads_host=True,
    shares_host_memory=True,
    matmul_types=hexagon.TILED_TYPES,
    expert_types=hexagon.TILED_TYPES,
    lookup_types=_FLOATS | _INDICES | _types("Q1_0 Q2_0 Q4_0 Q8_0 Q4_K Q5_K Q6_K"),
    cache_types=_types("F32 F16 Q8_0"),
    attention_types=_types("F16 Q8_0"),
    attention_gathers_rows=True,
    splits_rows=True,
    has_known_speed=False,
)
CANN = Backend(
    "CANN",
    "CANN",
    "npu",
    pinned_buffer="CANN_Host",
    size_rule=_pad_last_row,
    pipelines=False,
    matmul_types=_FLOATS | _types("Q4_0 Q8_0"),
    expert_types=_types("F32 F16 Q4_0 Q8_0"),
    lookup_types=_FLOATS | _types("Q8_0"),
    cache_types=_FLOATS,
    attention_types=_types("F16"),
    has_known_speed=False,
)
_OPENVINO_TYPES = _FLOATS | _LEGACY | _types("I32 I64 Q4_K Q5_K Q6_K MXFP4")
OPENVINO = Backend(
    "OpenVINO",
    "OPENVINO",
    "npu",
    alignment=32,
    offloads="never",
    pipelines=False,
    reads_host=True,
    shares_host_memory=True,
    matmul_types=_OPENVINO_TYPES,
    expert_types=_OPENVINO_TYPES,
    lookup_types=_OPENVINO_TYPES,
    cache_types=_OPENVINO_TYPES,
    attention_types=_OPENVINO_TYPES,
    has_known_speed=False,
)
WEBGPU = Backend(
    "WebGPU",
    "WebGPU",
    name_tail="[0-9]{0,2}",
    alignment=256,
    offloads="never",
    pipelines=False,
    has_known_speed=False,
)
BACKENDS = (
    *(CPU, CUDA, ROCM, MUSA, VULKAN, METAL, SYCL, OPENCL, WEBGPU),
    *(RPC, HEXAGON, CANN, OPENVINO),
)
_OTHER_SPELLINGS = {"metal": "MTL", "hip": "ROCm", "opencl": "GPUOpenCL", "opencl0": "GPUOpenCL"}


def _by_prefix(prefix: str) -> Backend:
    return next(backend for backend in BACKENDS if backend.prefix == prefix)


def identify(name: str) -> tuple[str, Backend]:
    """The engine's spelling of a device name, and the back end that the name tells."""
    spelled = name.strip()
    spelled = _OTHER_SPELLINGS.get(spelled.lower(), spelled)
    spelled = re.sub(r"(?i)^(metal|hip)(?=\d)", lambda m: _OTHER_SPELLINGS[m[1].lower()], spelled)
    for backend in BACKENDS:
        if re.fullmatch(backend.prefix + backend.name_tail, spelled, re.I | re.A):
            return backend.prefix + spelled[len(backend.prefix) :], backend
    examples = ", ".join(b.prefix + ("0" if b.name_tail else "") for b in BACKENDS)
    raise InputError(f"{name!r} is not a llama.cpp device name; names look like {examples}.")
