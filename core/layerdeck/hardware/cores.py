"""This computer's cores, and the thread counts that are worth measuring on them."""

from typing import NamedTuple

import psutil


class Cores(NamedTuple):
    physical: int
    logical: int


def cores_here() -> Cores:
    physical = psutil.cpu_count(logical=False) or 1
    return Cores(physical, psutil.cpu_count() or physical)


def thread_counts(cores: Cores) -> list[int]:
    counts = {max(cores.physical * quarters // 4, 1) for quarters in (2, 3, 4)}
    # Where only some cores run two threads, those are the performance cores.
    if cores.physical < cores.logical < 2 * cores.physical:
        counts.add(cores.logical - cores.physical)
    return sorted(counts)
