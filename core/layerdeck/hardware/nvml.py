"""NVIDIA cards as their driver reports them, whatever the engine was built for."""

import os
from typing import Any, NamedTuple


class Card(NamedTuple):
    description: str
    free: int
    total: int


def _visible(handles: list[Any], nvml: Any) -> list[Any]:
    """In CUDA's order, which is fastest first unless the environment says otherwise."""
    if os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        handles = sorted(handles, key=nvml.nvmlDeviceGetCudaComputeCapability, reverse=True)
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None:
        return handles
    by_key = {str(index): handle for index, handle in enumerate(handles)}
    by_key |= {nvml.nvmlDeviceGetUUID(handle): handle for handle in handles}
    return [by_key[key.strip()] for key in chosen.split(",") if key.strip() in by_key]


def cards() -> list[Card]:
    """Card N is CUDA<N>. Empty where there is no NVIDIA driver."""
    import pynvml as nvml

    try:
        nvml.nvmlInit()
    except nvml.NVMLError:
        return []
    try:
        handles = [nvml.nvmlDeviceGetHandleByIndex(n) for n in range(nvml.nvmlDeviceGetCount())]
        found = []
        for handle in _visible(handles, nvml):
            memory = nvml.nvmlDeviceGetMemoryInfo(handle)
            found.append(Card(nvml.nvmlDeviceGetName(handle), memory.free, memory.total))
        return found
    except nvml.NVMLError:
        return []
    finally:
        nvml.nvmlShutdown()
