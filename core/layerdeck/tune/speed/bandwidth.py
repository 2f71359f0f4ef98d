"""How fast each device reads its memory."""

import threading
import time
from contextlib import suppress

import psutil

from layerdeck.base.errors import InputError
from layerdeck.base.json_store import preferences
from layerdeck.base.units import MIB
from layerdeck.hardware.machine import CPU, Device, Machine, Origin

GIGA = 1e9
# The share of a maker's figure that matrix kernels reach.
_DEVICE_EFFICIENCY, _HOST_EFFICIENCY = 0.7, 0.65
_UNKNOWN_GPU = 500 * GIGA
_UNKNOWN_GPU_OVER_HOST, _SHARED_OVER_HOST = 3.0, 1.4
_PROBE_BYTES = 512 * MIB
_KEY, _WHEN_KEY = "host_bandwidth", "host_bandwidth_measured"
_KEPT_SECONDS = 7 * 24 * 3600
_measured: list[float] = []


def measure_host_bandwidth() -> float:
    """Bytes a second that all cores read together, from arrays far larger than any cache."""
    import numpy as np

    cores = psutil.cpu_count(logical=False) or 1
    size = min(_PROBE_BYTES, psutil.virtual_memory().available // 4)
    arrays = [np.ones(size // cores // 8, dtype=np.int64) for _ in range(cores)]
    fastest = float("inf")
    for _ in range(4):
        threads = [threading.Thread(target=array.max) for array in arrays]
        started = time.perf_counter()
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        fastest = min(fastest, time.perf_counter() - started)
    return size / fastest


def host_bandwidth() -> float:
    """This computer's. It is measured again each week, so a busy moment doesn't stick."""
    if not _measured:
        stored: float = preferences.get(_KEY, 0.0)
        age = time.time() - preferences.get(_WHEN_KEY, 0.0)
        fresh = 0 < stored < 1e14 and 0 <= age < _KEPT_SECONDS
        _measured.append(stored if fresh else measure_host_bandwidth())
        if not fresh:
            with suppress(InputError), preferences.changing() as content:
                content |= {_KEY: _measured[0], _WHEN_KEY: time.time()}
    return _measured[0]


def _of_device(device: Device, host: float) -> float:
    stated = device.bandwidth * GIGA * _DEVICE_EFFICIENCY
    if device.origin is Origin.LOOPBACK:
        return stated or host
    if device.shares_host_memory:
        return max(stated, _SHARED_OVER_HOST * host)  # the same memory, with more readers
    return stated or max(_UNKNOWN_GPU * _DEVICE_EFFICIENCY, _UNKNOWN_GPU_OVER_HOST * host)


def bandwidths(machine: Machine) -> dict[str, float]:
    """Bytes a second, by device. A CPU without a stated figure is taken to be this computer's."""
    host = machine.cpu.bandwidth * GIGA * _HOST_EFFICIENCY or host_bandwidth()
    return {CPU: host} | {device.name: _of_device(device, host) for device in machine.devices}
