"""Seeded logs of runs that ran out of memory, in the words of each back end."""

import random
import shlex
from typing import NamedTuple

from layerdeck.base.units import MIB
from layerdeck.hardware.machine import CPU
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.plan import Plan
from support.planning import planned

DEVICES = ("CUDA0", "ROCm0", "Vulkan0", "MTL0", "HTP0")
_REFUSALS = {
    "CUDA0": "ggml_backend_cuda_buffer_type_alloc_buffer: allocating {mib:.2f} MiB on device 0: "
    "cudaMalloc failed: out of memory",
    "Vulkan0": "ggml_vulkan: Device memory allocation of size {size} failed.",
    "MTL0": "ggml_metal_buffer_init: error: failed to allocate buffer, size = {mib:8.2f} MiB",
    "HTP0": "ggml-hex: HTP0 buffer mapping failed : domain_id 3 size {size} fd 21 error 0x1",
}
_REFUSALS["ROCm0"] = _REFUSALS["CUDA0"]
_IN_A_PROMPT = {
    "CUDA0": "CUDA error: out of memory\n  current device: 0, in function alloc",
    "ROCm0": "ROCm error: out of memory\n  current device: 0, in function alloc",
    "Vulkan0": "vk::Device::allocateMemory: ErrorOutOfDeviceMemory",
    "MTL0": "error: Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)",
}
_ENDINGS = {
    "model": "llama_model_load: error loading model: unable to allocate {device} buffer",
    "KV": "llama_init_from_model: failed to initialize the context: failed to allocate buffer for "
    "kv cache",
    "compute": "graph_reserve: failed to allocate compute buffers",
}


class Crash(NamedTuple):
    plan: Plan
    device: str
    free: int
    command: str
    lines: list[str]
    least_needed: int  # on the device, by the log


def crash(seed: int, sizer: Sizer) -> Crash:
    """The build that wrote it takes up to a third more cache and compute than ours."""
    rng, device = random.Random(seed), DEVICES[seed % len(DEVICES)]
    name, context = rng.choice(("gpt-oss-20b", "Qwen3-30B")), rng.choice((4096, 16384, 32768))
    slider = rng.randint(6, 18)
    if device == "HTP0":
        name, context, slider = "Llama-3.2", rng.choice((4096, 8192)), 0
    flags = f"-ngl 99 --n-cpu-moe {slider} -c {context} -np 1 -fa on -lm none"
    plan = planned(name, f"{device}=64G", flags)
    usage, factor = sizer.dry_run(plan).usage, rng.uniform(1, 1.3)
    used = usage[device]
    parts = {"model": used.weights, "KV": used.context * factor, "compute": used.compute * factor}
    stage = rng.choice([*parts, *["prompt"] * 2 * (device in _IN_A_PROMPT)])
    lines, held = [], 0
    for part, size in ((part, int(size)) for part, size in parts.items()):
        if part == stage:
            free = held + int(size * rng.uniform(0.5, 0.95))
            lines.append(_REFUSALS[device].format(size=size, mib=size / MIB))
            lines.append(f"alloc_tensor_range: failed to allocate {device} buffer of size {size}")
            lines.append(_ENDINGS[part].format(device=device))
            held += size
            break
        held += size
        lines.append(f"llama_x: {device} {part} buffer size = {size / MIB:8.2f} MiB")
        if part == "model":
            lines.append(
                f"load_tensors: CPU model buffer size = {usage[CPU].weights / MIB:.2f} MiB"
            )
            lines += (f"llama_context: n_ctx = {context}", "llama_context: n_seq_max = 1")
    else:
        free = held + rng.randint(50, 2000) * MIB
        lines += ("main: model loaded", *_IN_A_PROMPT[device].split("\n"))
    free -= free % MIB
    listed = 0 if device == "HTP0" else free // MIB
    head = [
        f"ggml-hex: HTP0 op batching: n-bufs 16 vmem {free}" if device == "HTP0" else "",
        f"llama_model_load_from_file_impl: using device {device} (A card) - {listed} MiB free",
        f"llama_model_loader: loaded meta data with 9 key-value pairs and 9 tensors from "
        f"/m/{plan.model.path} (version GGUF V3 (latest))",
        "load_tensors: loading model tensors, this can take a while... (mmap = false)",
    ]
    command = f"$ llama-server -m {shlex.quote(f'/m/{plan.model.path}')} {flags}"
    return Crash(plan, device, free, command, [*head, *lines], held)
