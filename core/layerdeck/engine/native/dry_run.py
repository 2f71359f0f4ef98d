"""Has the engine build a model's real graph on virtual devices, allocating nothing."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import llama_cpp

from layerdeck.base.errors import EngineError, InputError, RefusedError
from layerdeck.engine.messages import Allocation, DryRunReport, DryRunRequest
from layerdeck.engine.native import measure, parameters, shortcuts
from layerdeck.engine.native.devices import cpu_device
from layerdeck.engine.native.log import Transcript
from layerdeck.engine.native.virtual import VirtualDevice
from layerdeck.formats.llamacpp.load_log import parse_line
from layerdeck.hardware.machine import CPU, Device
from layerdeck.plan.plan import Pairs

_HOME = re.compile(r"layer +[0-9]+ assigned to device (\S+),")
_ATTENTION_SETTING = re.compile(r"flash_attn += (auto|enabled|disabled)")
_ATTENTION_TRIAL = re.compile(r"Flash Attention (enabled|not supported)")


class _ContextSizes(NamedTuple):
    """The part of a report that needs a context, and so depends on what the devices support."""

    allocations: list[Allocation]
    compute: dict[str, int]
    moe_cache: dict[str, int]
    flash_attention: bool


@lru_cache(64)
def _virtual(device: Device, env: Pairs) -> VirtualDevice:
    return VirtualDevice(device, dict(env))


def _native_arrays(request: DryRunRequest, devices: list[VirtualDevice]) -> parameters.NativeArrays:
    buffer_types = {CPU: cpu_device().buffer_type}
    for described, virtual in zip(request.devices, devices, strict=True):
        buffer_types[described.buffer] = virtual.buffer_type
    rules = []
    for rule in request.spec.overrides:
        pattern = shortcuts.spell_out_digits(rule.pattern) if request.shortcuts else rule.pattern
        rules.append((pattern, buffer_types[rule.buffer]))
    return parameters.NativeArrays([device.address for device in devices], rules)


@contextmanager
def _model(request: DryRunRequest, devices: list[VirtualDevice], log: Transcript) -> Iterator[Any]:
    spec = request.spec
    arrays = _native_arrays(request, devices)  # The engine reads them until the model is freed.
    wanted = llama_cpp.llama_model_default_params()
    arrays.fill(wanted)
    parameters.assign(wanted, parameters.model_fields(spec.settings))
    wanted.n_gpu_layers = spec.n_gpu_layers
    wanted.tensor_split = parameters.split_array(spec.tensor_split)
    # A mappable buffer trips an assertion when nothing is allocated.
    wanted.no_alloc, wanted.load_mode = True, llama_cpp.LLAMA_LOAD_MODE_NONE
    model = llama_cpp.llama_model_load_from_file(os.fsencode(request.path), wanted)
    if not model:
        raise RefusedError(f"llama.cpp can't load this model: {log.cause('no reason given')}.")
    try:
        yield model
    finally:
        llama_cpp.llama_model_free(model)


@contextmanager
def _context(request: DryRunRequest, model: Any, log: Transcript) -> Iterator[Any]:
    wanted = llama_cpp.llama_context_default_params()
    parameters.assign(wanted, parameters.context_fields(request.spec.settings))
    if request.as_fitter:
        wanted.n_outputs_max = 0
    context = llama_cpp.llama_init_from_model(model, wanted)
    if not context:
        raise InputError(f"llama.cpp refuses these settings: {log.cause('no reason given')}.")
    try:
        yield context
    finally:
        llama_cpp.llama_free(context)


def _unreadable_log(subject: str) -> EngineError:
    """A build that words its log differently gets this error, and so never a wrong figure."""
    return EngineError(f"The engine's log doesn't give {subject}; run `layerdeck doctor`.")


def _uses_flash_attention(text: str) -> bool:
    found = _ATTENTION_SETTING.search(text)
    if found and found[1] == "auto":
        found = _ATTENTION_TRIAL.search(text)
    if not found:
        raise _unreadable_log("the state of flash attention")
    return found[1] == "enabled"


def _logged_sizes(text: str, label: str) -> dict[str, int]:
    sizes = filter(None, (parse_line(line) for line in text.split("\n") if label in line))
    return {name: size for name, _, size in sizes}


@contextmanager
def _sized_context(
    request: DryRunRequest, model: Any, devices: list[VirtualDevice]
) -> Iterator[tuple[_ContextSizes, int]]:
    """A new context's sizes, and its prompt graph, which lives only as long as the context."""
    log = Transcript()
    buffer_types = [kind for device in devices for kind in device.buffer_types]
    outputs = parameters.context_fields(request.spec.settings)["n_outputs_max"]
    with log.listening(), _context(request, model, log) as context:
        allocations = measure.weights_and_caches(context, buffer_types)
        prompt = measure.reserve_prompt_graph(context, buffer_types, outputs)
        text = log.text()
        compute = prompt.buffers
        if request.as_fitter:
            compute = _logged_sizes(text, "compute buffer size")
            if not compute:
                raise _unreadable_log("its compute buffers")
        moe_cache = _logged_sizes(text, "MoE cache size")
        flash_attention = _uses_flash_attention(text)
        yield _ContextSizes(allocations, compute, moe_cache, flash_attention), prompt.graph


def _size_context(
    request: DryRunRequest, model: Any, devices: list[VirtualDevice]
) -> _ContextSizes:
    """First try with devices that accept every operation, which is quicker and usually right."""
    if request.shortcuts and shortcuts.can_assume_support(request):
        with ExitStack() as stack:
            for device in devices:
                stack.enter_context(device.accepting_every_operation())
            try:
                sizes, graph = stack.enter_context(_sized_context(request, model, devices))
            except InputError:
                pass  # The refusal may come from the assumption, so the run below decides.
            else:
                if shortcuts.assumption_held(graph, devices, request.spec.settings):
                    return sizes
    with _sized_context(request, model, devices) as (sizes, _):
        return sizes


def dry_run(request: DryRunRequest) -> DryRunReport:
    log = Transcript()
    with Transcript().listening():
        cpu_device()  # Starting the engine here keeps its own errors out of the model's log.
    devices = [_virtual(device, request.spec.env) for device in request.devices]
    with log.listening(), _model(request, devices, log) as model:
        sizes = _size_context(request, model, devices)
    homes = _HOME.findall(log.text())
    if not homes:
        raise _unreadable_log("each layer's device")
    return DryRunReport(
        allocations=sizes.allocations,
        compute=sizes.compute,
        moe_cache=sizes.moe_cache,
        homes=homes,
        flash_attention=sizes.flash_attention,
    )
