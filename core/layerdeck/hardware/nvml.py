"""NVIDIA cards as their driver reports them, whatever the engine was built for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import psutil

from layerdeck.hardware.pcie import Pcie
from layerdeck.hardware.visibility import visible_positions


class Card(NamedTuple):
    description: str
    free: int
    total: int


class CudaSupport(NamedTuple):
    driver: tuple[int, ...]  # the newest version of CUDA that it runs
    cards: frozenset[tuple[int, ...]]  # their compute capabilities


def _memory(handle: Any, nvml: Any) -> tuple[int, int]:
    try:
        memory = nvml.nvmlDeviceGetMemoryInfo(handle)
    except nvml.NVMLError_NotSupported:  # a GB10 has only the host's memory
        host = psutil.virtual_memory()
        return host.available, host.total
    return memory.free, memory.total


def _speed(handle: Any, nvml: Any) -> tuple[int, Any]:
    """CUDA's own ranking is undocumented. It may put a large older card before a small new one."""
    capability = nvml.nvmlDeviceGetCudaComputeCapability(handle)
    try:
        return nvml.nvmlDeviceGetNumGpuCores(handle), capability
    except nvml.NVMLError:  # an older driver
        return 0, capability


def _visible(handles: list[Any], nvml: Any) -> list[Any]:
    """In CUDA's order, which is fastest first unless the environment says otherwise."""
    if os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        handles = sorted(handles, key=lambda handle: _speed(handle, nvml), reverse=True)
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None:
        return handles
    uuids = [nvml.nvmlDeviceGetUUID(handle) for handle in handles]
    words = []
    for word in map(str.strip, chosen.split(",")):
        # Any start of a UUID will do, if only one card has it.
        matching = [n for n, uuid in enumerate(uuids) if word and uuid.startswith(word)]
        words.append(str(matching[0]) if len(matching) == 1 else word)
    return [handles[position] for position in visible_positions(",".join(words), len(handles))]


@contextmanager
def _card_handles(nvml: Any) -> Iterator[list[Any]]:
    nvml.nvmlInit()
    try:
        yield [nvml.nvmlDeviceGetHandleByIndex(n) for n in range(nvml.nvmlDeviceGetCount())]
    finally:
        nvml.nvmlShutdown()


def cards() -> list[Card]:
    """Card N is CUDA<N>. Empty where there is no NVIDIA driver."""
    import pynvml as nvml

    with suppress(nvml.NVMLError), _card_handles(nvml) as handles:
        return [
            Card(nvml.nvmlDeviceGetName(handle), *_memory(handle, nvml))
            for handle in _visible(handles, nvml)
        ]
    return []


def _link(handle: Any, nvml: Any) -> float:
    """An idle card drops to a slower generation, so this takes the best that its slot allows."""
    with suppress(nvml.NVMLError):
        generation = nvml.nvmlDeviceGetMaxPcieLinkGeneration(handle)
        return Pcie(generation, nvml.nvmlDeviceGetCurrPcieLinkWidth(handle)).link
    return 0.0


@cache
def card_links() -> list[tuple[str, float]]:
    """Each card's name, and the GB/s that its slot should give, or 0."""
    import pynvml as nvml

    with suppress(nvml.NVMLError), _card_handles(nvml) as handles:
        return [(nvml.nvmlDeviceGetName(h), _link(h, nvml)) for h in _visible(handles, nvml)]
    return []


def cuda_support() -> CudaSupport | None:
    """None where there is no NVIDIA driver, or it has no card."""
    import pynvml as nvml

    with suppress(nvml.NVMLError), _card_handles(nvml) as handles:
        capabilities = [tuple(nvml.nvmlDeviceGetCudaComputeCapability(h)) for h in handles]
        major, rest = divmod(nvml.nvmlSystemGetCudaDriverVersion(), 1000)
        if capabilities:
            return CudaSupport((major, rest // 10), frozenset(capabilities))
    return None
