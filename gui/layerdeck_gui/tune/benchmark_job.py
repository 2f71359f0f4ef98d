"""A benchmark in the background, as the Benchmarks tab sees it."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtCore import QObject, Signal

from layerdeck.tune.bench.measure import Benchmark, Point, Workload
from layerdeck.workflows.benchmarking import measure_and_keep, prepare_benchmark
from layerdeck.workflows.running import Readiness, readiness
from layerdeck_gui.common.tasks import Tasks
from layerdeck_gui.state.messages import Messages
from layerdeck_gui.state.running import Running
from layerdeck_gui.state.setup import Setup


class BenchmarkJob(QObject):
    progressed = Signal(float)
    measured = Signal(object)  # a Result, already kept
    failed = Signal(str)
    ended = Signal(bool)  # whether it was cancelled

    def __init__(self, setup: Setup, running: Running, tasks: Tasks, messages: Messages) -> None:
        super().__init__()
        self._setup, self._running, self._tasks, self._messages = setup, running, tasks, messages
        self.benchmark: Benchmark | None = None
        running.claimed.connect(self._give_way)

    def start(self, points: list[Point], workload: Workload, layer_context: Sequence[int]) -> None:
        build, agreed = self._setup.build, frozenset(self._running.agreed)
        benchmark = prepare_benchmark(points, workload, build, agreed, layer_context)
        self.benchmark = benchmark
        # Checked first, so that a running model isn't unloaded for nothing.
        check = partial(readiness, points[0].plan, build)
        self._tasks.run(check, partial(self._unload_and_run, benchmark), self._fail)

    def _unload_and_run(self, benchmark: Benchmark, ready: Readiness) -> None:
        if ready.obstacle:
            self._fail(ready.obstacle)
        elif benchmark.cancelled:
            self._end()
        else:
            work = partial(self._run, benchmark, self._running.claim(self))
            self._tasks.run(work, lambda _: self._end(), self._fail)

    def _run(self, benchmark: Benchmark, wait_until_unloaded: Callable[[], None]) -> None:
        wait_until_unloaded()
        progress = partial(self._tasks.post, self.progressed.emit)
        warn = partial(self._tasks.post, self._messages.say, "warning")
        benchmark.on_warning = partial(self._tasks.post, self._messages.passing_warning)
        for result in measure_and_keep(benchmark, progress, warn):
            self._tasks.post(self.measured.emit, result)

    def _end(self) -> None:
        benchmark, self.benchmark = self.benchmark, None
        self.ended.emit(bool(benchmark and benchmark.cancelled))

    def _fail(self, message: str) -> None:
        self._end()
        self.failed.emit(message)

    def _give_way(self, owner: object) -> None:
        if owner is not self:
            self.cancel()

    def cancel(self, wait: bool = False) -> None:
        if self.benchmark and wait:
            self.benchmark.cancel()
        elif self.benchmark:
            self.benchmark.cancelled = True
            self._tasks.run(self.benchmark.cancel)
