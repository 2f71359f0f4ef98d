"""Tells a run that has stalled from one that is slow, by whether its processes do any work."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

from layerdeck.base.errors import EngineError, LayerdeckError
from layerdeck.base.units import MIB
from layerdeck.engine.process.children import PSUTIL_FAULTS

# Idle time is counted in ticks and not by the clock, which runs on while a computer sleeps.
_TICK_SECONDS = 1.0
_TICKS_TO_WARN = 10
_TICKS_TO_GIVE_UP = 120
_BUSY_SHARE = 0.04  # of one core; answering our requests for its health takes less


class _Work(NamedTuple):
    seconds: float = 0.0
    bytes_read: int = 0
    resident: int = 0

    def goes_beyond(self, earlier: "_Work") -> bool:
        return (
            self.seconds - earlier.seconds > _BUSY_SHARE * _TICK_SECONDS
            or self.bytes_read > earlier.bytes_read
            or abs(self.resident - earlier.resident) > MIB
        )


def _work_of(pids: Iterable[int]) -> _Work | None:
    """None where the system tells nothing, since that is no sign of a stall."""
    seconds, bytes_read, resident, is_known = 0.0, 0, 0, False
    for pid in pids:
        with suppress(*PSUTIL_FAULTS):
            process = psutil.Process(pid)
            times = process.cpu_times()
            seconds += times.user + times.system
            is_known = True
            resident += process.memory_info().rss
            if hasattr(process, "io_counters"):  # macOS has none
                bytes_read += process.io_counters().read_bytes
    return _Work(seconds, bytes_read, resident) if is_known else None


class StallWatch:
    """`warn` and `end_run` are called on another thread. `warn` gets "" once a stall is over."""

    def __init__(
        self,
        pids: Callable[[], Iterable[int]],
        warn: Callable[[str], None],
        end_run: Callable[[], None],
    ) -> None:
        self._pids, self._warn, self._end_run = pids, warn, end_run
        self._has_news = False
        self._failure = ""

    def note_news(self) -> None:
        """A token or some progress has come."""
        self._has_news = True

    def check(self) -> None:
        """Raises EngineError if the run was ended for a stall."""
        if self._failure:
            raise EngineError(self._failure) from None

    @contextmanager
    def waiting(self, who: str, hint: str, may_give_up: bool) -> Iterator[None]:
        done = threading.Event()
        arguments = (done, who, hint, may_give_up)
        watcher = threading.Thread(target=self._watch, args=arguments, daemon=True)
        watcher.start()
        try:
            yield
        except LayerdeckError:
            self.check()
            raise
        finally:
            done.set()
            watcher.join()

    def _idle_ticks(self, done: threading.Event) -> Iterator[int]:
        """At each tick, how many have passed without a sign of life."""
        idle, earlier = 0, None
        while not done.wait(_TICK_SECONDS):
            has_news, self._has_news = self._has_news, False
            # While tokens flow nothing is sampled, so that watching costs a benchmark nothing.
            work = None if has_news else _work_of(self._pids())
            is_alive = work is None or (earlier is not None and work.goes_beyond(earlier))
            idle, earlier = 0 if is_alive else idle + 1, work
            yield idle

    def _watch(self, done: threading.Event, who: str, hint: str, may_give_up: bool) -> None:
        has_warned = False
        for idle in self._idle_ticks(done):
            silence = f"{who} has shown no sign of work for {idle * _TICK_SECONDS:.0f} s"
            if idle == _TICKS_TO_WARN:
                has_warned = True
                self._warn(f"{silence}, and may have stalled. {hint}Still waiting.")
            elif idle == _TICKS_TO_GIVE_UP and may_give_up:
                self._failure = f"{silence}, so the run was ended. {hint}".strip()
                self._end_run()
                return
            elif idle == 0 and has_warned:
                has_warned = False
                self._warn("")
        if has_warned:
            self._warn("")
