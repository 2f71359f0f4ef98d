"""A benchmark in the background, as the Benchmarks tab sees it."""

from functools import partial

from PySide6.QtCore import QObject, Signal

from layerdeck.base.errors import EngineError, InputError
from layerdeck.engine.runners.base import Runner, ignore, run_obstacle
from layerdeck.plan.plan import Plan
from layerdeck.tune.bench import records
from layerdeck.tune.bench.measure import Benchmark, Point, Workload
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.running import Running, State


class BenchmarkJob(QObject):
    progressed = Signal(float)
    measured = Signal(object)  # a Result, already kept
    failed = Signal(str)
    ended = Signal(bool)  # whether it was cancelled

    def __init__(self, document: Document, running: Running) -> None:
        super().__init__()
        self._document, self._running, self._tasks = document, running, document.tasks
        self.benchmark: Benchmark | None = None
        running.state_changed.connect(self._yield_to_run)

    def start(self, points: list[Point], workload: Workload) -> None:
        running, known = self._running, self._document.known
        benchmark = self.benchmark = Benchmark(
            points,
            workload,
            lambda plan: running.make_runner(plan, ignore),
            running.server or "",
            known.layer_context if known else (),
        )
        check = partial(self._check, self._document.plan)
        self._tasks.run(check, lambda _: self._unload_and_run(benchmark), self._fail)

    def _check(self, plan: Plan) -> None:
        """Before a running model is unloaded for nothing."""
        obstacle = run_obstacle(plan, ())
        if obstacle and plan.model.files:
            with self._running.make_runner(plan, ignore) as runner:
                obstacle = run_obstacle(plan, runner.offered_devices())
        if obstacle:
            raise EngineError(obstacle)

    def _unload_and_run(self, benchmark: Benchmark) -> None:
        if benchmark.cancelled:
            self._end()
            return
        loaded = self._running.runner
        self._running.stop()
        self._tasks.run(partial(self._run, benchmark, loaded), lambda _: self._end(), self._fail)

    def _run(self, benchmark: Benchmark, loaded: Runner | None) -> None:
        if loaded:
            loaded.close()  # returns once its memory is free for the first point
        for result in benchmark.run(partial(self._tasks.post, self.progressed.emit)):
            try:
                records.keep(result)
            except InputError as error:
                self._tasks.post(self._document.said.emit, "warning", f"Not kept: {error}")
            self._tasks.post(self.measured.emit, result)

    def _end(self) -> None:
        benchmark, self.benchmark = self.benchmark, None
        self.ended.emit(bool(benchmark and benchmark.cancelled))

    def _fail(self, message: str) -> None:
        self._end()
        self.failed.emit(message)

    def _yield_to_run(self) -> None:
        """Two copies of a model would spoil the figures, if they fitted at all."""
        if self._running.state is State.LOADING:
            self.cancel()

    def cancel(self, wait: bool = False) -> None:
        if self.benchmark and wait:
            self.benchmark.cancel()
        elif self.benchmark:
            self.benchmark.cancelled = True
            self._tasks.run(self.benchmark.cancel)
