"""The app's handle on a worker process. Whatever happens in there is at worst an error here."""

import io
import logging
import pickle
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, Any, Self

from layerdeck.base.errors import CancelledError, EngineError
from layerdeck.engine.process.children import (
    PSUTIL_FAULTS,
    child_environment,
    descendants,
    describe_exit,
    helper_command,
    no_console,
)

logger = logging.getLogger(__name__)


class _Pickler(pickle.Pickler):
    """Copies our objects' attributes first: another thread may add a cached one meanwhile."""

    def reducer_override(self, value: Any) -> Any:
        if not type(value).__module__.startswith("layerdeck.") or not hasattr(value, "__dict__"):
            return NotImplemented
        parts = value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        return tuple(part.copy() if isinstance(part, dict) else part for part in parts)


class Worker:
    """One call at a time, from any thread; `interrupt` and `close` may come during a call."""

    def __init__(self, env: Mapping[str, str] | None = None, scratch: str = "") -> None:
        self._process = subprocess.Popen(
            helper_command("layerdeck.engine.native.worker_main", scratch),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=child_environment(env),
            **no_console(),
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._calling, self._sending = threading.RLock(), threading.Lock()
        self._closed = False
        self._last_words: deque[str] = deque(maxlen=30)
        self._listener = threading.Thread(
            target=self._listen, args=(self._process.stderr,), daemon=True
        )
        self._listener.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        if sys.platform == "win32":  # a venv's python.exe only starts the real one
            with suppress(*PSUTIL_FAULTS):
                for child in descendants(self._process.pid):
                    if child.name().lower().startswith("python"):
                        return child.pid
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def _listen(self, stream: IO[bytes]) -> None:
        with stream:
            for line in stream:
                self._last_words.append(line.decode(errors="replace").rstrip())

    def failure(self) -> EngineError | CancelledError:
        """Why the process is gone."""
        code = self._process.wait()
        self._listener.join(2)
        if self._closed:
            return CancelledError("Stopped.")
        last_words = list(self._last_words)
        logger.info("A worker ended with status %s:\n%s", code, "\n".join(last_words))
        return EngineError(describe_exit("The engine", code, last_words))

    def send(self, job: str, *arguments: Any) -> None:
        """Start a job without waiting for it. A dead worker shows at the next reply."""
        data = io.BytesIO()
        _Pickler(data).dump((job, arguments))
        with self._sending, suppress(OSError, ValueError):
            self._requests.write(data.getvalue())
            self._requests.flush()

    def call(
        self, job: str, *arguments: Any, on_event: Callable[[str, Any], None] | None = None
    ) -> Any:
        with self._calling:
            self.send(job, *arguments)
            while True:
                try:
                    kind, value = pickle.load(self._replies)
                except (EOFError, OSError, ValueError, pickle.UnpicklingError):
                    raise self.failure() from None
                if kind == "result":
                    return value
                if kind == "error":
                    raise value
                if on_event:
                    on_event(kind, value)

    def call_within(self, seconds: float, overdue: str, job: str, *arguments: Any) -> Any:
        """A call that ends the worker, and raises `overdue`, if it takes too long."""
        watchdog = threading.Timer(seconds, self._process.kill)
        watchdog.daemon = True
        deadline = time.monotonic() + seconds
        watchdog.start()
        try:
            return self.call(job, *arguments)
        except EngineError as error:
            raise (EngineError(overdue) if time.monotonic() >= deadline else error) from None
        finally:
            watchdog.cancel()

    def call_if_idle(self, job: str) -> Any | None:
        if not self._calling.acquire(blocking=False):
            return None
        try:
            return self.call(job)
        finally:
            self._calling.release()

    def interrupt(self) -> None:
        self.send("interrupt")

    def close(self) -> None:
        self._closed = True
        self._process.kill()
        self._process.wait()
        # Closing the pipe also ends the real interpreter behind a Windows launcher.
        with self._sending, suppress(OSError):
            self._requests.close()
        with self._calling:
            self._replies.close()
        self._listener.join(2)
