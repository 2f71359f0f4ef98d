"""Room that is kept for memory which no dry run shows. Each is a buffer with a reason."""

from collections.abc import Iterator

from layerdeck.base.units import GIB
from layerdeck.hardware import backends
from layerdeck.hardware.buffers import Buffer, allowance
from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Estimate, Sized
from layerdeck.plan.placement import place

# The shares below are of a device's compute buffer.
# Vulkan's largest scratch buffer holds a matmul's input as F16, which the graph holds as F32.
_VULKAN_SCRATCH = 0.5
# These back ends reorder the graph or hand parts of it back, which our virtual devices don't.
_REARRANGING_BACKENDS = (backends.METAL, backends.HEXAGON, backends.OPENCL)
_REARRANGED_GRAPH = 0.25
_DRY_RUN_MISS = 0.1
# A larger compute buffer is mostly masks, logits and copies of weights, which none of that touches.
# Without flash attention it is mostly attention scores, which are a matmul's input.
_LARGEST_ACTIVATIONS = GIB
_F16, _F32 = 2, 4


def _compute_on(estimate: Estimate, device: str) -> int:
    compute = estimate.usage[device].compute
    return min(compute, _LARGEST_ACTIVATIONS) if estimate.flash_attention else compute


def _in_every_run(estimate: Estimate) -> Iterator[Buffer]:
    plan, settings = estimate.plan, estimate.plan.settings
    for device in plan.listed:
        if device.backend is backends.VULKAN:
            nbytes = int(_compute_on(estimate, device.name) * _VULKAN_SCRATCH)
            yield allowance(device.name, "scratch", nbytes, "Vulkan's scratch buffers")
    if settings.reranking:
        row = plan.model.vocabulary_size + plan.model.number("embedding_length")
        reason = "the logits of a text completion, which a reranking server doesn't reserve"
        nbytes = row * min(settings.micro_batch, settings.batch) * _F32
        yield allowance(place(plan).output or CPU, "logits", nbytes, reason)


def _for_virtual_devices(estimate: Estimate) -> Iterator[Buffer]:
    plan = estimate.plan
    for device in plan.listed:
        if device.backend in _REARRANGING_BACKENDS:
            reason = f"{device.backend.title}'s own arrangement of the graph"
            nbytes = int(_compute_on(estimate, device.name) * _REARRANGED_GRAPH)
            yield allowance(device.name, "graph", nbytes, reason)
    if estimate.build.reserves_all_logits:
        cells = plan.context * min(plan.settings.micro_batch, plan.settings.batch)
        for name in (CPU, *plan.devices):
            reason = "an older build's attention mask, which is F32"
            yield allowance(name, "mask", cells * (_F32 - _F16), reason)


def _for_the_dry_run_alone(estimate: Estimate) -> Iterator[Buffer]:
    reason = "what a real load reserves beyond the build's dry run"
    for name in (CPU, *estimate.plan.devices):
        yield allowance(name, "graph", int(_compute_on(estimate, name) * _DRY_RUN_MISS), reason)


def with_allowances(estimate: Estimate, by_engine: bool = True, by_build: bool = False) -> Estimate:
    """The two switches say who has sized the model: our engine, the chosen build, or both."""
    found = list(_in_every_run(estimate))
    if not by_build:
        found += _for_virtual_devices(estimate)
    elif not by_engine:
        found += _for_the_dry_run_alone(estimate)
    return estimate.adding(Sized(tuple(buffer for buffer in found if buffer.total)))
