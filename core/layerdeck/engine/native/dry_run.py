"""Has the engine build a model's real graph on virtual devices, allocating nothing."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from layerdeck.base.errors import EngineError, InputError, RefusedError
from layerdeck.engine.messages import DryRunReport, DryRunRequest
from layerdeck.engine.native import loading, measure, meta, meta_compute, parameters, shortcuts
from layerdeck.engine.native.log import Log
from layerdeck.formats.llamacpp.load_log import parse_flash_attention, parse_line

_HOME = re.compile(r"layer +[0-9]+ assigned to device (\S+),")


def _unreadable_log(subject: str) -> EngineError:
    """A build that words its log differently gets this error, and so never a wrong figure."""
    return EngineError(f"The engine's log doesn't give {subject}; run `layerdeck doctor`.")


def _logged_sizes(text: str, label: str) -> dict[str, int]:
    sizes = filter(None, (parse_line(line) for line in text.split("\n") if label in line))
    return {name: size for name, _, size in sizes}


def _logged_compute(text: str, request: DryRunRequest) -> dict[str, int]:
    compute = _logged_sizes(text, "compute buffer size")
    if not compute:
        raise _unreadable_log("its compute buffers")
    # Each card of a tensor split allocates the whole of the Meta device's buffer.
    for name in [name for name in compute if name.startswith("Meta(")]:
        compute |= dict.fromkeys((device.buffer for device in request.devices), compute.pop(name))
    return compute


@contextmanager
def _sized_context(
    request: DryRunRequest, model: Any, homes: list[str]
) -> Iterator[tuple[DryRunReport, int]]:
    """A new context's report, and its prompt graph, which lives only as long as the context."""
    log, devices = Log(), loading.devices_of(request)
    outputs = parameters.context_fields(request.spec.settings)["n_outputs_max"]
    with loading.context_of(request, model, log) as context:
        allocations = measure.weights_and_caches(context, devices)
        exchange = meta_compute.allreduce_bytes(context, devices, outputs)
        prompt = measure.reserve_prompt_graph(context, devices, outputs)
        text = log.text()
        logged = _logged_compute(text, request)
        compute = logged if request.as_fitter else prompt.buffers
        if request.spec.split_mode == "tensor":
            staging = meta.staging_buffers(request.devices, dict(request.spec.env))
            compute = Counter(compute) + Counter(staging)
        flash_attention = parse_flash_attention(text)
        if flash_attention is None:
            raise _unreadable_log("the state of flash attention")
        report = DryRunReport(
            allocations=allocations,
            compute=dict(compute),
            moe_cache=_logged_sizes(text, "MoE cache size"),
            homes=homes,
            flash_attention=flash_attention,
            logged_compute=logged if request.wants_logged_compute else {},
            exchange=exchange,
        )
        yield report, prompt.graph


def _check_short_requests(request: DryRunRequest, model: Any) -> None:
    """Refuse a tensor split that aborts on a short request.

    That takes a context with one slot, since a context's reserved graphs serve all its slots.
    """
    settings = replace(request.spec.settings, slots=1)
    lone = request._replace(spec=replace(request.spec, settings=settings))
    with loading.context_of(lone, model, Log()) as context:
        meta_compute.check_short_batches(context, loading.devices_of(request))


def _size_context(request: DryRunRequest, model: Any, homes: list[str]) -> DryRunReport:
    """Size a context, first on devices that accept every operation, which is quicker."""
    devices = loading.devices_of(request)
    if request.shortcuts and shortcuts.can_assume_support(request):
        with (
            suppress(InputError, RefusedError),  # The assumption may be the cause.
            shortcuts.assuming_support(devices),
            _sized_context(request, model, homes) as (report, graph),
        ):
            if shortcuts.assumption_held(graph, devices, request.spec.settings):
                return report
    with _sized_context(request, model, homes) as (report, _):
        return report


def dry_run(request: DryRunRequest) -> DryRunReport:
    log = Log()
    with loading.model_of(request, log) as model:
        homes = _HOME.findall(log.text())
        if not homes:
            raise _unreadable_log("each layer's device")
        report = _size_context(request, model, homes)
        if request.spec.split_mode == "tensor":
            _check_short_requests(request, model)
    return report
