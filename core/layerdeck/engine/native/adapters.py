"""Has the engine apply adapters to a dry run's model, and measures what they add.

Mirrors common.cpp: common_init_result::common_init_result, common_init_from_params
"""

import ctypes
import os
from collections import Counter
from pathlib import Path
from typing import Any

import llama_cpp

from layerdeck.base.errors import EngineError, RefusedError
from layerdeck.engine.messages import AdapterFiles, DryRunRequest, Held
from layerdeck.engine.native import measure, parameters
from layerdeck.engine.native.devices import cpu_device
from layerdeck.engine.native.dry_run import _context, _model, _virtual
from layerdeck.engine.native.hollow import Ledger
from layerdeck.engine.native.log import Transcript


def _load_lora(model: Any, path: str) -> Any:
    """The model owns the adapter, and frees it."""
    log = Transcript()
    with log.listening():
        lora = llama_cpp.llama_adapter_lora_init(model, os.fsencode(path))
    if not lora:
        cause = log.cause("no reason given").removeprefix("failed to apply lora adapter: ")
        raise RefusedError(f"llama.cpp rejects {Path(path).name}: {cause}.")
    return lora


def _apply_loras(context: Any, loras: list[Any]) -> None:
    """Every scale but 0 gives the same graph, and a request may raise a scale of 0."""
    adapters = (llama_cpp.llama_adapter_lora_p_ctypes * len(loras))(*loras)
    scales = (ctypes.c_float * len(loras))(*[1.0] * len(loras))
    llama_cpp.llama_set_adapters_lora(context, adapters, len(loras), scales)


def _apply_control_vector(context: Any, model: Any, width: int) -> None:
    """The engine makes a tensor for every layer, whichever layers the files have."""
    values, last = (ctypes.c_float * 1)(), llama_cpp.llama_model_n_layer(model)
    if llama_cpp.llama_set_adapter_cvec(context, values, 0, width, 1, last):
        raise EngineError("llama.cpp could not apply the control vector.")


def size_adapters(request: DryRunRequest, files: AdapterFiles) -> Held:
    """The adapters' tensors, and how much each of the model's compute buffers grows."""
    log, ledger = Transcript(), Ledger()
    settings = request.spec.settings
    outputs = parameters.context_fields(settings)["n_outputs_max"]
    if request.as_fitter:
        outputs = settings.batch
    with log.listening():
        cpu_device()
        devices = [_virtual(device, request.spec.env) for device in request.devices]
        buffer_types = [kind for device in devices for kind in device.buffer_types]
        with _model(request, devices, log) as model:
            # They come before the context, which makes room for their nodes in its graphs.
            with ledger.allocating(buffer_types):
                loras = [_load_lora(model, path) for path in files.loras]
            with _context(request, model, log) as context:
                bare = measure.reserve_prompt_graph(context, buffer_types, outputs)
                _apply_loras(context, loras)
                if files.control_vector_width:
                    with ledger.allocating(buffer_types):
                        _apply_control_vector(context, model, files.control_vector_width)
                adapted = measure.reserve_prompt_graph(context, buffer_types, outputs)
    # A server reserves the bare graph first and never shrinks a buffer, so only growth counts.
    growth = Counter(adapted.buffers) - Counter(bare.buffers)
    return Held(ledger.held().weights, dict(growth))
