"""Between a ratio such as -ts 3,1 and the whole stages that a plan keeps."""

import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from layerdeck.base.errors import InputError

_LARGEST_SPLIT = 1e38  # about where float32 ends


def _float32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


def split_stages(count: int, weights: Sequence[float]) -> tuple[int, ...]:
    """Share stages out as the engine does, in float32, since rounding decides the boundaries."""
    if not sum(map(abs, weights)) < _LARGEST_SPLIT:  # also true of NaN
        raise InputError("The tensor split must be ordinary numbers, such as 3,1.")
    sums = list(accumulate(map(_float32, weights), lambda a, b: _float32(a + b)))
    bounds = [
        _float32(running / sums[-1] if sums[-1] else (position + 1) / len(sums))
        for position, running in enumerate(sums)
    ]
    shares = [0] * len(weights)
    for stage in range(count if weights else 0):
        shares[bisect_right(bounds, _float32(stage / count))] += 1
    return tuple(shares)


def _ratios_near(shares: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """The even ratio, and then for each total the only one that can have rounded to the shares."""
    yield (1,) * len(shares)
    count = sum(shares)
    for total in range(1, count):
        bounds = [running * total // count for running in accumulate(shares, initial=0)]
        yield tuple(high - low for low, high in pairwise(bounds))


def simplest_ratio(shares: Sequence[int]) -> tuple[int, ...]:
    """The ratio in the smallest numbers that gives these stages, such as 3,1 for 37 and 12."""
    count, wanted = sum(shares), tuple(shares)
    return next((r for r in _ratios_near(shares) if split_stages(count, r) == wanted), wanted)
