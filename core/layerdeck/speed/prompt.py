"""Estimates how fast a prompt is read."""

import math
from collections import Counter
from collections.abc import Sequence

from layerdeck.hardware import backends
from layerdeck.hardware.machine import CPU, Device, Origin
from layerdeck.plan.placement import cache_homes, place
from layerdeck.plan.plan import Plan
from layerdeck.speed.bandwidth import bandwidths, is_pinned, link_bandwidth
from layerdeck.speed.estimate import fixed_seconds

# Prompts are bound by arithmetic. We know only a device's bandwidth, but on real hardware the two
# go together: this is the operations it does in the time that it takes to read one byte.
_OPERATIONS_PER_BYTE = {"cpu": 7, "gpu": 26, "npu": 20}
_OPERATIONS_PER_BYTE_ON_CUDA = 90
_OPERATIONS_PER_PARAMETER = 2  # a multiplication and an addition
_LEAST_OFFLOADED_BATCH = 32
# Mapped memory slows a prompt's long uploads less than it does the expert cache's short ones.
_MAPPED_GAIN_OF_LONG_UPLOADS = 1.75
_UNUSED_EXPERTS_AT_512 = 0.3  # Routing is uneven, so a batch leaves more unused than chance would.


def _worker(plan: Plan, holder: str, batch: int) -> Device:
    """The engine hands the CPU's work to the first device that takes offloaded operations."""
    if holder == CPU and plan.settings.op_offload and batch >= _LEAST_OFFLOADED_BATCH:
        for device in plan.listed:
            if device.backend.offloads != "never":
                return device
    return plan.machine[holder]


def _operations_per_second(device: Device, speeds: dict[str, float]) -> float:
    if device.backend is backends.CUDA:
        return speeds[device.name] * _OPERATIONS_PER_BYTE_ON_CUDA
    kind = "cpu" if device.origin is Origin.LOOPBACK else device.kind
    return speeds[device.name] * _OPERATIONS_PER_BYTE[kind]


def _used_share(plan: Plan, batch: int) -> float:
    """The share of the experts that a batch needs."""
    by_chance = 1 - (1 - plan.model.active_share) ** batch
    uneven = 1 - _UNUSED_EXPERTS_AT_512 * min((512 / batch) ** 0.5, 2)
    return float(max(min(by_chance, uneven), plan.model.active_share))


def _attention_operations(plan: Plan, layer_context: Sequence[int], depth: int) -> Counter[str]:
    """A layer with a sliding window or a recurrent state has a smaller cache, and less to do."""
    model, operations = plan.model, Counter[str]()
    heads = model.number("attention.head_count")
    head_size = model.number("attention.key_length") or model.number("embedding_length") // max(
        heads, 1
    )
    full = 2 * _OPERATIONS_PER_PARAMETER * heads * head_size * min(depth, plan.context)
    largest = max(layer_context, default=0)
    for home, size in zip(cache_homes(plan), layer_context, strict=False):
        operations[home] += full * size // max(largest, 1)
    return operations


def prompt_seconds(plan: Plan, layer_context: Sequence[int] = (), depth: int = 0) -> float:
    """Seconds for each token of a long prompt.

    A batch reads the weights that it needs once, and its tokens share that time. The arithmetic
    is done for each token.
    """
    model, speeds = plan.model, bandwidths(plan.machine)
    batch = min(plan.settings.micro_batch, plan.settings.batch, plan.context)
    used, read = _used_share(plan, batch), Counter[str]()
    operations = _attention_operations(plan, layer_context, depth)
    for tensor, device in zip(model.tensors, place(plan).devices, strict=True):
        if device is not None and tensor.layer is not None:
            read[device] += round(tensor.nbytes * (used if tensor.is_expert else 1))
            parameters = math.prod(tensor.shape) * (model.active_share if tensor.is_expert else 1)
            operations[device] += round(parameters * _OPERATIONS_PER_PARAMETER)
    seconds = fixed_seconds(plan) / batch
    for holder in read | operations:
        worker = _worker(plan, holder, batch)
        bandwidth = speeds[worker.name]
        if worker.name != holder and not worker.shares_host_memory:
            gain = 1.0 if is_pinned(plan, worker) else _MAPPED_GAIN_OF_LONG_UPLOADS
            bandwidth = link_bandwidth(plan, worker) * gain
        seconds += read[holder] / bandwidth / batch
        seconds += operations[holder] / _operations_per_second(worker, speeds)
    return seconds
