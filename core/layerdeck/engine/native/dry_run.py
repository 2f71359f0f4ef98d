"""Has the engine build a model's real graph on virtual devices, allocating nothing.

Mirrors fit.cpp: common_get_device_memory_data_impl; llama.cpp: llama_prepare_model_devices
"""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import llama_cpp

from layerdeck.base.errors import EngineError, InputError, RefusedError
from layerdeck.engine.messages import Allocation, DryRunReport, DryRunRequest, TensorSplitReport
from layerdeck.engine.native import measure, meta, parameters, shortcuts
from layerdeck.engine.native.devices import cpu_device
from layerdeck.engine.native.log import Transcript
from layerdeck.engine.native.rehearsal import rehearse, rehearse_lone_request
from layerdeck.engine.native.virtual import VirtualDevice
from layerdeck.formats.llamacpp.load_log import parse_line
from layerdeck.hardware.machine import CPU, Device
from layerdeck.plan.plan import Pairs

_HOME = re.compile(r"layer +[0-9]+ assigned to device (\S+),")
_META = re.compile(r"Meta\(\S*\)")
_ATTENTION_SETTING = re.compile(r"flash_attn += (auto|enabled|disabled)")
_ATTENTION_TRIAL = re.compile(r"Flash Attention (enabled|not supported)")


class _ContextSizes(NamedTuple):
    """The part of a report that needs a context, and so depends on what the devices support."""

    allocations: list[Allocation]
    compute: dict[str, int]
    moe_cache: dict[str, int]
    flash_attention: bool
    logged_compute: dict[str, int]
    exchange: int = 0  # see TensorSplitReport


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
def _model(request: DryRunRequest, devices: list[VirtualDevice], log: Transcript) -> Iterator[Any]:
    _check_split_mode(request)
    spec = request.spec
    arrays = _native_arrays(request, devices)  # The engine reads them until the model is freed.
    wanted = llama_cpp.llama_model_default_params()
    arrays.fill(wanted)
    parameters.assign(wanted, parameters.model_fields(spec.settings))
    wanted.n_gpu_layers = spec.n_gpu_layers
    wanted.tensor_split = parameters.split_array(spec.tensor_split)
    # A mappable buffer trips an assertion when nothing is allocated.
    wanted.no_alloc, wanted.load_mode = True, llama_cpp.LLAMA_LOAD_MODE_NONE
    by_tensor = spec.split_mode == "tensor"
    if by_tensor:  # Virtual devices can't split rows, so row mode is loaded as whole layers.
        wanted.split_mode = parameters.SPLIT_MODES["tensor"]
    with meta.wrapping(devices) if by_tensor else nullcontext():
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
    devices = [_virtual(device, request.spec.env) for device in request.devices]
    with shortcuts.creating_context(request, devices):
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


def _logged_compute(text: str, request: DryRunRequest) -> dict[str, int]:
    label = "compute buffer size"
    lines = [line for line in text.split("\n") if label in line]
    # Each card of a tensor split allocates the whole of the Meta device's buffer.
    for line in filter(_META.search, list(lines)):
        lines.remove(line)
        lines += [_META.sub(device.buffer, line) for device in request.devices]
    compute = _logged_sizes("\n".join(lines), label)
    if not compute:
        raise _unreadable_log("its compute buffers")
    return compute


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
        exchange = rehearse(context, devices, outputs)
        prompt = measure.reserve_prompt_graph(context, buffer_types, outputs)
        text = log.text()
        logged = _logged_compute(text, request)
        compute = logged if request.as_fitter else prompt.buffers
        if request.spec.split_mode == "tensor":
            staging = meta.staging_buffers(request.devices, dict(request.spec.env))
            compute = dict(Counter(compute) + Counter(staging))
        moe_cache = _logged_sizes(text, "MoE cache size")
        flash_attention = _uses_flash_attention(text)
        sizes = _ContextSizes(allocations, compute, moe_cache, flash_attention, logged, exchange)
        yield sizes, prompt.graph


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
            except (InputError, RefusedError):
                pass  # The refusal may come from the assumption, so the run below decides.
            else:
                if shortcuts.assumption_held(graph, devices, request.spec.settings):
                    return sizes
    with _sized_context(request, model, devices) as (sizes, _):
        return sizes


def _check_lone_request(request: DryRunRequest, model: Any, devices: list[VirtualDevice]) -> None:
    """A context's reserved graphs serve all its slots at once, so this takes one of its own."""
    settings = replace(request.spec.settings, slots=1)
    lone = request._replace(spec=replace(request.spec, settings=settings))
    log = Transcript()
    with log.listening(), _context(lone, model, log) as context:
        rehearse_lone_request(context, devices)


def dry_run(request: DryRunRequest) -> DryRunReport:
    log = Transcript()
    with Transcript().listening():
        cpu_device()  # Starting the engine here keeps its own errors out of the model's log.
    devices = [_virtual(device, request.spec.env) for device in request.devices]
    with log.listening(), _model(request, devices, log) as model:
        sizes = _size_context(request, model, devices)
        if request.spec.split_mode == "tensor":
            _check_lone_request(request, model, devices)
    homes = _HOME.findall(log.text())
    if not homes:
        raise _unreadable_log("each layer's device")
    report = DryRunReport(
        allocations=sizes.allocations,
        compute=sizes.compute,
        moe_cache=sizes.moe_cache,
        homes=homes,
        flash_attention=sizes.flash_attention,
        logged_compute=sizes.logged_compute if request.wants_logged_compute else {},
    )
    if request.spec.split_mode == "tensor":
        return TensorSplitReport(**vars(report), exchange=sizes.exchange)
    return report
