"""This computer's cores, and the thread counts that are worth measuring on them.

Mirrors common.cpp: common_cpu_get_num_math, common_cpu_get_num_physical_cores
"""

import re
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

_EFFICIENCY_CORES = Path("/sys/devices/cpu_atom/cpus")  # such as 16-31


class Cores(NamedTuple):
    physical: int
    logical: int
    left_out: int = 0  # the efficiency cores, on systems where llama.cpp passes over them

    @property
    def usual(self) -> int:
        """The threads that llama.cpp takes by itself."""
        return max(self.physical - self.left_out, 1)


@cache
def _efficiency_cores() -> int:
    with suppress(OSError, ValueError):
        if sys.platform == "darwin":
            command = ["/usr/sbin/sysctl", "-n", "hw.perflevel1.physicalcpu"]
            return int(subprocess.run(command, capture_output=True, text=True).stdout)
        spans = re.findall(r"([0-9]+)(?:-([0-9]+))?", _EFFICIENCY_CORES.read_text())
        return sum(int(last or first) - int(first) + 1 for first, last in spans)
    return 0


def cores_here() -> Cores:
    physical = psutil.cpu_count(logical=False) or 1
    return Cores(physical, psutil.cpu_count() or physical, _efficiency_cores())


def thread_counts(cores: Cores) -> list[int]:
    counts = {max(cores.usual * quarters // 4, 1) for quarters in (2, 3, 4)} | {cores.physical}
    # Where only some cores run two threads, those are the performance cores.
    if cores.physical < cores.logical < 2 * cores.physical:
        counts.add(cores.logical - cores.physical)
    return sorted(counts)
