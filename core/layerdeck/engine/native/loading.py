"""Models and contexts for dry runs. Each is freed at the end of its `with` block.

Mirrors fit.cpp: common_get_device_memory_data_impl; llama.cpp: llama_prepare_model_devices
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from typing import Any

import llama_cpp

from layerdeck.base.errors import InputError, RefusedError
from layerdeck.engine.messages import DryRunRequest
from layerdeck.engine.native import ggml, meta, parameters, shortcuts
from layerdeck.engine.native.devices import cpu_device
from layerdeck.engine.native.log import Log
from layerdeck.engine.native.virtual import VirtualDevice
from layerdeck.hardware.machine import CPU, Device
from layerdeck.plan.plan import Pairs

# A mappable buffer trips an assertion when nothing is allocated.
NO_ALLOC = {"no_alloc": True, "load_mode": llama_cpp.LLAMA_LOAD_MODE_NONE}


@lru_cache(64)
def virtual_device(device: Device, env: Pairs) -> VirtualDevice:
    return VirtualDevice(device, dict(env))


def start_quietly() -> None:
    """Start the engine with a log of its own, so that no error there is blamed on a model."""
    with Log().listening():
        ggml.start()


def devices_of(request: DryRunRequest) -> list[VirtualDevice]:
    start_quietly()
    return [virtual_device(device, request.spec.env) for device in request.devices]


@contextmanager
def model_from_file(
    path: str,
    fields: dict[str, Any],
    log: Log,
    arrays: parameters.NativeArrays | None = None,
    subject: str = "this model",
) -> Iterator[Any]:
    """Load a model with these fields of llama_model_params. Without `arrays` it is on the CPU."""
    start_quietly()
    arrays = arrays or parameters.NativeArrays([], [])
    wanted = llama_cpp.llama_model_default_params()
    arrays.fill(wanted)
    parameters.assign(wanted, fields)
    with log.listening():
        model = llama_cpp.llama_model_load_from_file(os.fsencode(path), wanted)
        if not model:
            raise RefusedError(f"llama.cpp can't load {subject}: {log.cause()}.")
        try:
            yield model
        finally:
            llama_cpp.llama_model_free(model)


def _native_arrays(request: DryRunRequest, devices: list[VirtualDevice]) -> parameters.NativeArrays:
    buffer_types = {CPU: cpu_device().buffer_type}
    for described, virtual in zip(request.devices, devices, strict=True):
        buffer_types[described.buffer] = virtual.buffer_type
    rules = []
    for rule in request.spec.overrides:
        pattern = shortcuts.spell_out_digits(rule.pattern) if request.shortcuts else rule.pattern
        rules.append((pattern, buffer_types[rule.buffer]))
    return parameters.NativeArrays([device.address for device in devices], rules)


def _check_split_mode(request: DryRunRequest) -> None:
    """Refuse what virtual devices would hide, and what the engine answers only by aborting."""
    spec = request.spec
    unable = [device.name for device in request.devices if not device.backend.splits_rows]
    if spec.split_mode == "row" and unable:
        raise RefusedError(
            f"llama.cpp can't split by rows, since {unable[0]} does not support split buffers."
        )
    cards = [rule.buffer for rule in spec.overrides if rule.buffer != CPU]
    if spec.split_mode == "tensor" and cards:
        raise RefusedError(
            f"llama.cpp aborts on tensors pinned to {cards[0]}, since in split mode tensor "
            "no card runs an operation by itself."
        )


@contextmanager
def model_of(request: DryRunRequest, log: Log) -> Iterator[Any]:
    """The request's model, placed on its virtual devices."""
    _check_split_mode(request)
    spec, devices = request.spec, devices_of(request)
    fields = parameters.model_fields(spec.settings) | NO_ALLOC
    fields["n_gpu_layers"] = spec.n_gpu_layers
    fields["tensor_split"] = parameters.split_array(spec.tensor_split)
    by_tensor = spec.split_mode == "tensor"
    if by_tensor:  # Virtual devices can't split rows, so row mode is loaded as whole layers.
        fields["split_mode"] = parameters.SPLIT_MODES["tensor"]
    with (
        meta.wrapping(devices) if by_tensor else nullcontext(),
        model_from_file(request.path, fields, log, _native_arrays(request, devices)) as model,
    ):
        yield model


@contextmanager
def context_of(request: DryRunRequest, model: Any, log: Log, **fields: Any) -> Iterator[Any]:
    """A context for the model, with the request's settings except where `fields` say otherwise."""
    wanted = llama_cpp.llama_context_default_params()
    parameters.assign(wanted, parameters.context_fields(request.spec.settings) | fields)
    if request.as_fitter:
        wanted.n_outputs_max = 0
    with log.listening():
        with shortcuts.skipping_fusions(request, devices_of(request)):
            context = llama_cpp.llama_init_from_model(model, wanted)
        if not context:
            raise InputError(f"llama.cpp refuses these settings: {log.cause()}.")
        try:
            yield context
        finally:
            llama_cpp.llama_free(context)
