"""Has the engine apply adapters to a dry run's model, and measures what they add.

Mirrors common.cpp: common_init_result::common_init_result, common_init_from_params
"""

import ctypes
import os
from pathlib import Path
from typing import Any

import llama_cpp

from layerdeck.base.errors import EngineError, RefusedError
from layerdeck.engine.messages import AdapterFiles, DryRunRequest, Held
from layerdeck.engine.native import loading, measure, parameters
from layerdeck.engine.native.dummy_buffers import DummyAllocator
from layerdeck.engine.native.log import Log


def _load_lora(model: Any, path: str) -> Any:
    """Load an adapter into the model, which owns it from then on."""
    log = Log()
    with log.listening():
        lora = llama_cpp.llama_adapter_lora_init(model, os.fsencode(path))
    if not lora:
        cause = log.cause().removeprefix("failed to apply lora adapter: ")
        raise RefusedError(f"llama.cpp rejects {Path(path).name}: {cause}.")
    return lora


def _apply_loras(context: Any, loras: list[Any]) -> None:
    """Apply all at scale 1. Any but 0 gives the same graph, and a request may raise a 0."""
    adapters = (llama_cpp.llama_adapter_lora_p_ctypes * len(loras))(*loras)
    scales = (ctypes.c_float * len(loras))(*[1.0] * len(loras))
    llama_cpp.llama_set_adapters_lora(context, adapters, len(loras), scales)


def _apply_control_vector(context: Any, model: Any, width: int) -> None:
    """Apply an empty vector. The engine makes a tensor for every layer, as for any file."""
    values, last = (ctypes.c_float * 1)(), llama_cpp.llama_model_n_layer(model)
    if llama_cpp.llama_set_adapter_cvec(context, values, 0, width, 1, last):
        raise EngineError("llama.cpp could not apply the control vector.")


def size_adapters(request: DryRunRequest, files: AdapterFiles) -> Held:
    """The adapters' tensors, and how much each of the model's compute buffers grows."""
    log, allocator, devices = Log(), DummyAllocator(), loading.devices_of(request)
    outputs = parameters.context_fields(request.spec.settings)["n_outputs_max"]
    if request.as_fitter:
        outputs = request.spec.settings.batch
    with loading.model_of(request, log) as model:
        # They come before the context, which makes room for their nodes in its graphs.
        with allocator.allocating(devices):
            loras = [_load_lora(model, path) for path in files.loras]
        with loading.context_of(request, model, log) as context:
            bare = measure.reserve_prompt_graph(context, devices, outputs)
            _apply_loras(context, loras)
            if files.control_vector_width:
                with allocator.allocating(devices):
                    _apply_control_vector(context, model, files.control_vector_width)
            adapted = measure.reserve_prompt_graph(context, devices, outputs)
    # A server reserves the bare graph first and never shrinks a buffer, so only growth counts.
    return Held(allocator.held().weights, dict(adapted.buffers - bare.buffers))
