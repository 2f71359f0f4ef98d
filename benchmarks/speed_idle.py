"""The memory and CPU time of `layerdeck-gui` itself, left alone with Kimi-K2 open."""

import subprocess
import sys
import time
from collections.abc import Iterator

import psutil

from speed_figure import KIMI, Figure, Inputs, megabytes

_MEMORY_LIMIT, _CPU_LIMIT = 250e6, 0.01
_PATIENCE_SECONDS, _WATCH_SECONDS = 30, 5


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def _await_quiet(window: psutil.Process) -> None:
    """Until the model is open and sized. A window that never rests is measured as it is."""
    spent = -1.0
    for _ in range(_PATIENCE_SECONDS):
        time.sleep(1)
        helpers = window.children(recursive=True)
        spent, earlier = _cpu_seconds([window, *helpers]), spent
        if helpers and spent - earlier < 0.02:
            return


def figures(inputs: Inputs) -> Iterator[Figure]:
    command = [sys.executable, "-m", "layerdeck_gui", str(inputs.skeletons[KIMI])]
    with subprocess.Popen(command) as child:
        try:
            window = psutil.Process(child.pid)
            _await_quiet(window)
            helpers = window.children(recursive=True)
            before = _cpu_seconds([window, *helpers])
            time.sleep(_WATCH_SECONDS)
            busy = (_cpu_seconds([window, *helpers]) - before) / _WATCH_SECONDS
            own, helping = window.memory_info().rss, sum(p.memory_info().rss for p in helpers)
        finally:
            child.terminate()
    yield Figure(
        f"Idle window with {KIMI} open: resident memory",
        megabytes(own),
        "",
        f"its dry-run helper holds {megabytes(helping)} more",
        f"under {megabytes(_MEMORY_LIMIT)}",
        own < _MEMORY_LIMIT,
    )
    yield Figure(
        "Idle window and helper: CPU",
        f"{busy:.1%} of a core",
        "",
        "",
        f"under {_CPU_LIMIT:.0%}",
        busy < _CPU_LIMIT,
    )
