"""Has the engine build a model's real graph on virtual devices, allocating nothing."""

import ctypes
import os
import re
from contextlib import ExitStack, suppress
from functools import lru_cache
from typing import Any

import llama_cpp

from layerdeck.base.errors import EngineError, InputError
from layerdeck.engine.messages import Allocation, DryRunReport, DryRunRequest
from layerdeck.engine.native import measure, parameters, process_setup, shortcuts
from layerdeck.engine.native.devices import cpu_device
from layerdeck.engine.native.log import Log
from layerdeck.engine.native.shortcuts import GraphFacts, SteeringLog
from layerdeck.engine.native.virtual import VirtualDevice
from layerdeck.formats.llamacpp.load_log import parse_line
from layerdeck.hardware.machine import CPU, Device
from layerdeck.plan.plan import Pairs

_HOME = re.compile(r"layer +[0-9]+ assigned to device (\S+),")
_NO_FLASH_ATTENTION = re.compile(r"Flash Attention not supported|flash_attn += disabled")
_FAILED_PROBE = "not supported, set to disabled"
_KEPT_FACTS = 256
_facts: dict[object, GraphFacts] = {}
_hopeless: set[object] = set()


@lru_cache(64)
def _virtual(device: Device, env: Pairs) -> VirtualDevice:
    return VirtualDevice(device, dict(env))


def _rules(request: DryRunRequest, devices: list[VirtualDevice]) -> list[tuple[str, int]]:
    buffer_types = {CPU: cpu_device().buffer_type}
    buffer_types |= {d.buffer: v.buffer_type for d, v in zip(request.devices, devices, strict=True)}
    return [(rule.pattern, buffer_types[rule.buffer]) for rule in request.spec.overrides]


def _open(request: DryRunRequest, devices: list[VirtualDevice], log: Log, stack: ExitStack) -> Any:
    spec = request.spec
    rules = _rules(request, devices)
    arrays = parameters.NativeArrays([device.address for device in devices], rules)
    stack.callback(lambda: arrays)  # the engine reads them until the model is freed

    wanted = llama_cpp.llama_model_default_params()
    arrays.fill(wanted)
    if isinstance(log, SteeringLog):
        log.steer_rules(ctypes.cast(wanted.tensor_buft_overrides, ctypes.c_void_p).value or 0)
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


def _report(lines: list[str], held: list[Allocation], compute: dict[str, int]) -> DryRunReport:
    text = "\n".join(lines)
    flash_attention = not _NO_FLASH_ATTENTION.search(text)
    moe_cache = _logged(lines, "MoE cache size")
    return DryRunReport(held, compute, moe_cache, _HOME.findall(text), flash_attention)


def _reserve(request: DryRunRequest, context: Any, kinds: list[int]) -> tuple[dict[str, int], int]:
    outputs = parameters.context_fields(request.spec.settings)["n_outputs_max"]
    return measure.compute_buffers(context, kinds, outputs)


def _run_plainly(request: DryRunRequest, devices: list[VirtualDevice]) -> DryRunReport:
    lines: list[str] = []
    log = Log(lambda _, line: lines.append(line))
    buffer_types = [kind for device in devices for kind in device.buffer_types]
    with log.listening(), ExitStack() as stack:
        context = _open(request, devices, log, stack)
        allocations = measure.weights_and_caches(context, buffer_types)
        compute = _logged(lines, "compute buffer size")
        if not request.as_fitter:
            compute, _ = _reserve(request, context, buffer_types)
    return _report(lines, allocations, compute)


def _copies_are_padded(devices: list[VirtualDevice]) -> bool:
    """Whether a device would pad its copy of some tensor that is stored elsewhere."""
    return any(
        kind != device.buffer_type and device.operations.pads(address)
        for kind, address in measure.examples()
        for device in devices
    )


def _run_quickly(
    request: DryRunRequest, devices: list[VirtualDevice], hopeful: bool
) -> DryRunReport | None:
    """A hopeful run takes every operation as supported, and gives None unless that proves true."""
    setup = (request.path, request.devices, request.spec.settings, request.spec.env)
    if hopeful and setup in _hopeless:
        return None
    lines: list[str] = []
    log = SteeringLog(lines, _rules(request, devices), devices, hopeful, _may_refuse_rows(request))
    log.sizes_count = request.as_fitter
    buffer_types = [kind for device in devices for kind in device.buffer_types]
    with log.listening(), ExitStack() as stack:
        try:
            context = _open(request, devices, log, stack)
        finally:
            unheard = log.muted
            log.unmute()
            stack.callback(log.unmute)
            for device in devices:
                device.answer_exactly()
                stack.callback(device.answer_exactly)
        if unheard and request.as_fitter:
            return None  # no device has a compute buffer, so the host's line was missed
        if hopeful and any(_FAILED_PROBE in line for line in lines[log.exact_lines :]):
            return None  # the graph now lacks an operation that a device might have refused
        key = (setup, *(line for line in lines if _FAILED_PROBE in line))
        facts = _facts.get(key)
        allocations = measure.weights_and_caches(context, buffer_types)
        compute = _logged(lines, "compute buffer size")
        unproven = hopeful and not facts
        if unproven or not request.as_fitter:
            plain = (
                hopeful and facts and facts.plain_nodes and not request.spec.settings.moe_cache_mib
            )
            log.sizes_count = not plain or _copies_are_padded(devices)
            reserved, graph = _reserve(request, context, buffer_types)
            compute = compute if request.as_fitter else reserved
            if unproven and not _learn(setup, key, shortcuts.inspect(graph, devices)):
                return None
    return _report(lines, allocations, compute)


def _learn(setup: object, key: object, facts: GraphFacts) -> bool:
    if len(_facts) + len(_hopeless) >= _KEPT_FACTS:
        _facts.clear()
        _hopeless.clear()
    if facts.all_supported:
        _facts[key] = facts
    else:
        _hopeless.add(setup)
    return facts.all_supported


def _may_refuse_rows(request: DryRunRequest) -> bool:
    """Only small batches gather a shared cache's rows, so the prompt graph can't vouch for it."""
    settings = request.spec.settings
    all_gather = all(device.backend.attention_gathers_rows for device in request.devices)
    return settings.unified and settings.flash_attention != "off" and not all_gather


def dry_run(request: DryRunRequest) -> DryRunReport:
    process_setup.keep_freed_memory()
    with Log(lambda *_: None).listening():
        cpu_device()
    devices = [_virtual(device, request.spec.env) for device in request.devices]
    if not request.shortcuts:
        return _run_plainly(request, devices)
    report = None
    with suppress(InputError):  # the exact run has the last word
        report = _run_quickly(request, devices, hopeful=True)
    report = report or _run_quickly(request, devices, hopeful=False)
    assert report
    return report
