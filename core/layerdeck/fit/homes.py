"""A layer split, as the search writes it. Devices go by their position in `Machine.all`."""

from collections.abc import Iterable
from typing import NamedTuple

CPU_NUMBER = 0


class Share(NamedTuple):
    """How many consecutive stages have a device as their home."""

    device: int
    stages: int


# The shares are in the engine's device order. The CPU has none: it is home to the first stages,
# as many as the devices leave over.
Homes = tuple[Share, ...]


class Span(NamedTuple):
    """The stages from `first` up to, but not including, `end` have this device as their home."""

    device: int
    first: int
    end: int


def make_homes(order: Iterable[int], stage_counts: Iterable[int]) -> Homes:
    return tuple(Share(device, count) for device, count in zip(order, stage_counts, strict=True))


def offloaded_stages(homes: Homes) -> int:
    return sum(share.stages for share in homes)


def spans(homes: Homes, stage_count: int) -> list[Span]:
    """The CPU's span and then each device's. Any of them may be empty."""
    first = stage_count - offloaded_stages(homes)
    found = [Span(CPU_NUMBER, 0, first)]
    for share in homes:
        found.append(Span(share.device, first, first + share.stages))
        first += share.stages
    return found


def home_of_each_stage(homes: Homes, stage_count: int) -> list[int]:
    found = [CPU_NUMBER] * (stage_count - offloaded_stages(homes))
    for share in homes:
        found += [share.device] * share.stages
    return found
