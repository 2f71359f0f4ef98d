"""Opening a header, against gguf.GGUFReader. Each reading has a process of its own."""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from speed_figure import GPT_OSS, Figure, Inputs, in_new_process, megabytes, milliseconds


def _peak_memory() -> int:
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    if sys.platform == "linux":  # getrusage would count the parent's peak too
        status = Path("/proc/self/status").read_text(encoding="utf-8")
        return int(status.split("VmHWM:")[1].split()[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _cost(opening: Callable[[Path], object], path: Path) -> tuple[float, int]:
    """Seconds, and the peak memory of the whole process, interpreter included."""
    started = time.perf_counter()
    opening(path)
    return time.perf_counter() - started, _peak_memory()


def _ours(path: Path) -> tuple[float, int]:
    from layerdeck.model.shards import open_file

    return _cost(open_file, path)


def _theirs(path: Path) -> tuple[float, int]:
    from gguf import GGUFReader

    return _cost(GGUFReader, path)


def figures(inputs: Inputs) -> Iterator[Figure]:
    for name, path in inputs.skeletons.items():
        runs = [in_new_process(_ours, path) for _ in range(3)]
        seconds, memory = statistics.median(run[0] for run in runs), max(run[1] for run in runs)
        peer_seconds, peer_memory = in_new_process(_theirs, path)
        judged = name == GPT_OSS
        yield Figure(
            f"Open the header of {name}",
            milliseconds(seconds),
            f"GGUFReader {milliseconds(peer_seconds)}",
            f"{peer_seconds / seconds:.0f} times as fast",
            "100 times" if judged else "",
            not judged or peer_seconds >= 100 * seconds,
        )
        yield Figure(
            f"Peak memory for that, {name}",
            megabytes(memory),
            f"GGUFReader {megabytes(peer_memory)}",
            f"{memory / peer_memory:.1%}",
            "under 10%" if judged else "",
            not judged or memory * 10 < peer_memory,
        )
