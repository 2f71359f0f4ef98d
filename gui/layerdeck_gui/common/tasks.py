"""Work off the GUI thread, with its results delivered on it."""

import gc
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

from PySide6.QtCore import QObject, Qt, Signal

from layerdeck.base.errors import CancelledError, LayerdeckError

logger = logging.getLogger(__name__)
T = TypeVar("T")
OnError = Callable[[str], object]


def _nothing(_value: object) -> None:
    """For work whose result nobody needs."""


@cache
def _exempt_imports_from_collection() -> None:
    """A full collection stops every thread, and would spend most of its time on the modules."""
    gc.freeze()


class Tasks(QObject):
    _posted = Signal(object)

    def __init__(self, report: OnError) -> None:
        """`report` gets the errors that a caller has no handler for."""
        super().__init__()
        self.report = report
        _exempt_imports_from_collection()
        self._closed = False
        self._threads: list[threading.Thread] = []
        self.pending = 0
        self._posted.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    def _deliver(self, action: Callable[[], object]) -> None:
        if not self._closed:
            action()

    def post(self, action: Callable[..., object], *values: Any) -> None:
        """From any thread: call this on the GUI thread."""
        if not self._closed:
            with suppress(RuntimeError):  # the window went away just now
                self._posted.emit(partial(action, *values))

    def run(
        self,
        work: Callable[[], T],
        on_done: Callable[[T], object] = _nothing,
        on_error: OnError | None = None,
        on_end: Callable[[], object] | None = None,
    ) -> None:
        """`on_end` follows every outcome, a cancellation included, which is otherwise silent."""

        def finish(handler: Callable[[Any], object], value: object) -> None:
            self.pending -= 1
            try:
                handler(value)
            finally:
                if on_end:
                    on_end()

        def body() -> None:
            try:
                self.post(finish, on_done, work())
            except CancelledError:
                self.post(finish, _nothing, None)
            except LayerdeckError as error:
                self.post(finish, on_error or self.report, str(error))
            except Exception as error:
                logger.exception("Background work failed unexpectedly")
                text = f"Something unexpected failed: {type(error).__name__}: {error}"
                self.post(finish, on_error or self.report, text)

        self.pending += 1
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        self._threads.append(threading.Thread(target=body, daemon=True))
        self._threads[-1].start()

    def close(self) -> None:
        self._closed = True
        for thread in self._threads:
            thread.join(0.5)


class Latest:
    """One job at a time, where only the newest request matters."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._waiting: Callable[[], None] | None = None
        self._serial = 0
        self.busy = False

    def cancel(self) -> None:
        self._serial += 1
        self._waiting = None

    def submit(
        self,
        work: Callable[[Callable[[], None]], T],
        on_done: Callable[[T], object],
        on_error: OnError | None = None,
    ) -> None:
        """`work` gets a function to call now and then, which raises once it is superseded."""
        self.cancel()
        serial = self._serial

        def check() -> None:
            if serial != self._serial:
                raise CancelledError("Superseded.")

        def if_current(handler: Callable[[Any], object]) -> Callable[[Any], object]:
            return lambda value: handler(value) if serial == self._serial else None

        failed = if_current(on_error or self._tasks.report)
        self._waiting = partial(
            self._tasks.run, partial(work, check), if_current(on_done), failed, self._next
        )
        if not self.busy:
            self._next()

    def _next(self) -> None:
        start, self._waiting = self._waiting, None
        self.busy = start is not None
        if start:
            start()
