"""The running model, as the window sees it: its state, log, samples and replies."""

import threading
from collections import deque
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import Any

from PySide6.QtCore import QObject, Signal

from layerdeck.engine.messages import Message
from layerdeck.engine.runners.address import PortInUseError
from layerdeck.engine.runners.base import Runner
from layerdeck.engine.runners.traffic import Traffic
from layerdeck.explain.own_run import RunLog
from layerdeck.formats.llamacpp.consent import for_a_run
from layerdeck.formats.llamacpp.flags import Group
from layerdeck.hardware.buffers import Buffer
from layerdeck.memory.live import Monitor, Sample, SampleHistory
from layerdeck.plan.plan import Plan
from layerdeck.serve.learning import Learner, Lesson
from layerdeck.serve.serving import serve
from layerdeck_gui.common.tasks import Latest, Tasks
from layerdeck_gui.state.messages import Messages
from layerdeck_gui.state.setup import Setup

_SAMPLE_SECONDS = 0.5


class State(Enum):
    IDLE = auto()
    LOADING = auto()
    READY = auto()
    REPLYING = auto()


class Running(QObject):
    start_requested = Signal()
    state_changed = Signal()
    progressed = Signal(float)
    logged = Signal(str)
    sampled = Signal()
    wrote = Signal(str)
    replied = Signal(object)  # the Reply, or None if there was none
    failed = Signal(object, object)  # the Plan and its RunLog
    claimed = Signal(object)  # whatever is about to load a model; all other loads give way
    learned = Signal()  # Requests have corrected the speed estimate.
    traced = Signal()  # The run has given its model a trace.
    better_found = Signal(object, object)  # the Plan that runs, and a BetterPlan
    port_taken = Signal(object)  # the Plan as it was to be served

    def __init__(self, setup: Setup, tasks: Tasks, messages: Messages) -> None:
        super().__init__()
        self._setup, self._tasks, self._messages = setup, tasks, messages
        self.agreed: set[Group] = set()  # the risky flags that the user has let runs have
        self._unloading: list[Callable[[], None]] = []
        self.runner: Runner | None = None
        self.state = State.IDLE
        self.plan: Plan | None = None  # of this run or the last, like the figures below
        self.served_plan: Plan | None = None  # without the flags that the user has not agreed to
        self.build = setup.build
        self.traffic = Traffic()
        self.buffers: tuple[Buffer, ...] = ()
        self.history = SampleHistory()
        self._learner: Learner | None = None
        self._learning = Latest(tasks)
        self._lines: deque[str] = deque()
        self._log = RunLog()
        self._stopped = threading.Event()

    def runs(self, plan: Plan) -> bool:
        loaded = self.state in (State.READY, State.REPLYING)
        return loaded and (self.plan, self.build) == (plan, self._setup.build)

    def _enter(self, state: State) -> None:
        self.state = state
        self.state_changed.emit()

    def _while_current(self, runner: Runner, action: Callable[..., object]) -> Callable[..., None]:
        """News of a run that was stopped meanwhile is dropped."""

        def deliver(*values: Any) -> None:
            if runner is self.runner:
                action(*values)

        return deliver

    def toggle(self) -> None:
        if self.state is State.IDLE:
            self.start_requested.emit()
        else:
            self.stop()

    def start(self, plan: Plan) -> None:
        wait_until_unloaded = self.claim(self)
        self.build = self._setup.build
        log = self._log = RunLog()

        def note(line: str) -> None:
            log.add(line)
            self._lines.append(line)

        agreed = frozenset(self.agreed)
        runner = self.runner = serve(plan, self._setup.sizer, note, agreed)
        self._learner = Learner(runner, self._setup.sizer)
        self.served_plan, self.traffic = for_a_run(plan, agreed).plan, runner.traffic
        self.plan, self.buffers, self.history = plan, (), SampleHistory()
        self._stopped = threading.Event()
        current = partial(self._while_current, runner)
        runner.on_warning = partial(self._tasks.post, current(self._messages.passing_warning))
        self.progressed.emit(0.0)
        self._enter(State.LOADING)
        progress = partial(self._tasks.post, current(self.progressed.emit))

        def load() -> None:
            wait_until_unloaded()
            try:
                runner.load(progress)
            except PortInUseError:
                self._tasks.post(current(self._give_up_port))
                raise

        self._tasks.run(load, current(self._loaded), current(self._fail))
        watch = partial(self._watch, runner, self._stopped, current(self._take_sample))
        threading.Thread(target=watch, daemon=True).start()

    def _watch(
        self, runner: Runner, stopped: threading.Event, deliver: Callable[..., None]
    ) -> None:
        monitor = Monitor(runner)
        while not stopped.is_set():
            try:
                self._tasks.post(deliver, monitor.sample())
            except Exception as error:
                self._tasks.post(self._while_current(runner, self._fail), str(error))
                return
            stopped.wait(_SAMPLE_SECONDS if runner.loaded else _SAMPLE_SECONDS / 3)

    def _collect(self) -> None:
        if lines := [self._lines.popleft() for _ in range(len(self._lines))]:
            self.logged.emit("\n".join(lines))
        if self.runner:
            self.buffers = self.runner.buffers

    def _take_sample(self, sample: Sample) -> None:
        self.history.add(sample)
        self._collect()
        self.sampled.emit()
        if self._learner and self._learner.has_news and not self._learning.busy:
            self._learning.submit(self._learner.catch_up, self._take_lesson, lambda _: None)

    def _take_lesson(self, lesson: Lesson) -> None:
        if lesson.has_trace:
            self.traced.emit()
        if lesson.has_speeds:
            self.learned.emit()
        if lesson.better:
            self.better_found.emit(self.plan, lesson.better)

    def _loaded(self, _result: None) -> None:
        self._collect()
        self._enter(State.READY)

    def _give_up_port(self) -> None:
        self.stop()
        self.port_taken.emit(self.served_plan)

    def _fail(self, message: str) -> None:
        self.stop()
        self.logged.emit(message)
        self._messages.error(message)
        self.failed.emit(self.plan, self._log)

    def ask(self, messages: list[Message], max_tokens: int) -> None:
        """With `max_tokens` 0, only the context ends a reply."""
        runner = self.runner
        if runner is None or self.state is not State.READY:
            return
        current = partial(self._while_current, runner)
        on_text = partial(self._tasks.post, current(self.wrote.emit))
        self._enter(State.REPLYING)
        chat = partial(runner.converse, messages, max_tokens or runner.plan.context, on_text)
        self._tasks.run(chat, current(self._answered), current(self._unanswered))

    def _answered(self, reply: object) -> None:
        self._enter(State.READY)
        self.replied.emit(reply)

    def _unanswered(self, message: str) -> None:
        """If the runner has died, the next sample says so and ends the run."""
        self._answered(None)
        self._messages.error(message)

    def interrupt(self) -> None:
        if self.runner and self.state is State.REPLYING:
            self.runner.interrupt()

    def claim(self, owner: object) -> Callable[[], None]:
        """As `unload`. Two copies of a model would spoil any measurement, if they fitted at all."""
        self.claimed.emit(owner)
        return self.unload()

    def unload(self) -> Callable[[], None]:
        """Stop, and give a function for any thread that waits until the memory is free again."""
        self.stop()
        unloading = list(self._unloading)

        def wait() -> None:
            for close in unloading:
                close()

        return wait

    def stop(self) -> None:
        self._collect()
        runner, learner = self.runner, self._learner
        if runner is None or learner is None:
            return

        def close() -> None:
            runner.close()
            learner.close()

        self.runner = self._learner = None
        self._learning.cancel()
        self._stopped.set()
        self._messages.passing_warning("")
        self._unloading.append(close)  # giving back hundreds of GiB takes a while
        self._tasks.run(close, on_end=partial(self._unloading.remove, close))
        if self.state is State.REPLYING:
            self.replied.emit(None)
        self._enter(State.IDLE)
