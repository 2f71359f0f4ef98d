"""The constants of a generated token's time. benchmarks/speed_posted.py fits them."""

from typing import NamedTuple


class Costs(NamedTuple):
    """A token's time is linear in each of these."""

    host_slowdown: float  # how much longer the CPU takes than the RAM's nominal speed allows
    device_slowdown: float  # the same for a device
    layer_seconds: float  # kernel launches and small operations
    layer_seconds_off_cuda: float  # more of those, where the GPUs have another back end
    crossing_seconds: float  # to enter or leave a device


FITTED = Costs(1.8, 1.0, 131e-6, 97.2e-6, 39.2e-6)
