"""Has the engine build a model's real graph on virtual devices, allocating nothing."""

import os
import re
from contextlib import ExitStack
from functools import lru_cache
from typing import Any

import llama_cpp

from layerdeck.base.errors import EngineError, InputError
from layerdeck.engine.messages import DryRunReport, DryRunRequest
from layerdeck.engine.native import measure, parameters
from layerdeck.engine.native.devices import cpu_device
from layerdeck.engine.native.log import Log
from layerdeck.engine.native.virtual import VirtualDevice
from layerdeck.formats.loadlog import parse_line
from layerdeck.hardware.machine import CPU, Device
from layerdeck.plan.plan import Pairs

_HOME = re.compile(r"layer +[0-9]+ assigned to device (\S+),")
_NO_FLASH_ATTENTION = re.compile(r"Flash Attention not supported|flash_attn += disabled")


@lru_cache(64)
def _virtual(device: Device, env: Pairs) -> VirtualDevice:
    return VirtualDevice(device, dict(env))


def _open(request: DryRunRequest, devices: list[VirtualDevice], log: Log, stack: ExitStack) -> Any:
    spec = request.spec
    buffer_types = {CPU: cpu_device().buffer_type}
    buffer_types |= {d.buffer: v.buffer_type for d, v in zip(request.devices, devices, strict=True)}
    rules = [(rule.pattern, buffer_types[rule.buffer]) for rule in spec.overrides]
    arrays = parameters.NativeArrays([device.address for device in devices], rules)
    stack.callback(lambda: arrays)  # the engine reads them until the model is freed

    wanted = llama_cpp.llama_model_default_params()
    arrays.fill(wanted)
    parameters.assign(wanted, parameters.model_fields(spec.settings))
    wanted.n_gpu_layers = spec.n_gpu_layers
    wanted.tensor_split = parameters.split_array(spec.tensor_split)
    # A mappable buffer trips an assertion when nothing is allocated.
    wanted.no_alloc, wanted.load_mode = True, llama_cpp.LLAMA_LOAD_MODE_NONE
    model = llama_cpp.llama_model_load_from_file(os.fsencode(request.path), wanted)
    if not model:
        raise EngineError(f"llama.cpp can't load this model: {log.cause('no reason given')}.")
    stack.callback(llama_cpp.llama_model_free, model)

    sized = llama_cpp.llama_context_default_params()
    parameters.assign(sized, parameters.context_fields(spec.settings))
    if request.as_fitter:
        sized.n_outputs_max = 0
    context = llama_cpp.llama_init_from_model(model, sized)
    if not context:
        raise InputError(f"llama.cpp refuses these settings: {log.cause('no reason given')}.")
    stack.callback(llama_cpp.llama_free, context)
    return context


def _logged(lines: list[str], label: str) -> dict[str, int]:
    sizes = filter(None, (parse_line(line) for line in lines if label in line))
    return {name: size for name, _, size in sizes}


def dry_run(request: DryRunRequest) -> DryRunReport:
    lines: list[str] = []
    log = Log(lambda _, line: lines.append(line))
    with log.listening(), ExitStack() as stack:
        cpu_device()
        devices = [_virtual(device, request.spec.env) for device in request.devices]
        context = _open(request, devices, log, stack)
        buffer_types = [kind for device in devices for kind in device.buffer_types]
        allocations = measure.weights_and_caches(context, buffer_types)
        compute = _logged(lines, "compute buffer size")
        if not request.as_fitter:
            outputs = parameters.context_fields(request.spec.settings)["n_outputs_max"]
            compute = measure.compute_buffers(context, buffer_types, outputs)
    moe_cache = _logged(lines, "MoE cache size")
    text = "\n".join(lines)
    flash_attention = not _NO_FLASH_ATTENTION.search(text)
    return DryRunReport(allocations, compute, moe_cache, _HOME.findall(text), flash_attention)
