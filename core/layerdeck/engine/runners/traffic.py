"""The requests that a llama-server has answered, read from its log so that none is slowed."""

import re
import threading
import time
from collections import deque
from typing import NamedTuple

_TIMING = re.compile(r"(prompt )?eval time = +([0-9]+\.[0-9]+) ms / +([0-9]{1,9}) tokens")
_RELEASE = re.compile(r"stop processing: n_(?:tokens|past) = ([0-9]{1,9})")
_LAUNCH = re.compile(r"\| processing task")
_KEPT = 2000
_CLAIMABLE = 8  # of the latest requests


class Served(NamedTuple):
    seconds: float  # since the start of the run
    prompt_tokens: int
    prompt_speed: float
    tokens: int
    speed: float
    is_own: bool = False  # It came from Layerdeck, and not from another program.
    depth: int = 0  # the tokens in its slot at its end; 0 until the log has said so
    is_alone: bool = True  # No other request ran beside it and slowed it.


class Traffic:
    def __init__(self) -> None:
        self._started = time.monotonic()
        self._lock = threading.Lock()
        self._served: deque[Served] = deque(maxlen=_KEPT)
        self._prompt = (0, 0.0)
        self._expected: tuple[int, int] | None = None
        self._running = 0
        self._is_crowded = False
        self.from_others = 0
        self.cached_tokens = 0

    def feed(self, line: str) -> None:
        if _LAUNCH.search(line):
            self._is_crowded = self._running > 0
            self._running += 1
        elif released := _RELEASE.search(line):
            self._release(int(released[1]))
        elif timing := _TIMING.search(line):
            tokens, seconds = int(timing[3]), float(timing[2]) / 1000
            if timing[1]:
                self._prompt = (tokens, tokens / seconds if seconds else 0.0)
            else:
                # The first token comes with the prompt, so it is not counted.
                speed = (tokens - 1) / seconds if tokens > 1 and seconds else 0.0
                at, is_alone = time.monotonic() - self._started, not self._is_crowded
                self._add(Served(at, *self._prompt, tokens, speed, is_alone=is_alone))

    def _release(self, depth: int) -> None:
        """The server frees a slot right after it has logged the request's times."""
        self.cached_tokens, self._running = depth, max(self._running - 1, 0)
        with self._lock:
            if self._served and not self._served[-1].depth:
                self._served[-1] = self._served[-1]._replace(depth=depth)

    def _add(self, served: Served) -> None:
        with self._lock:
            if self._expected == (served.prompt_tokens, served.tokens):
                self._expected, served = None, served._replace(is_own=True)
            else:
                self.from_others += 1
            self._served.append(served)

    def claim(self, prompt_tokens: int, tokens: int) -> None:
        """Mark a request as ours. Its lines in the log may come before its reply or after."""
        with self._lock:
            for position in reversed(range(len(self._served))[-_CLAIMABLE:]):
                served = self._served[position]
                is_alike = (served.prompt_tokens, served.tokens) == (prompt_tokens, tokens)
                if is_alike and not served.is_own:
                    self._served[position] = served._replace(is_own=True)
                    self.from_others -= 1
                    return
            self._expected = (prompt_tokens, tokens)

    def add_own(self, prompt_tokens: int, prompt_speed: float, tokens: int, speed: float) -> None:
        """For a runner that has no such log."""
        seconds = time.monotonic() - self._started
        depth = max(self.cached_tokens, prompt_tokens + tokens)
        served = Served(seconds, prompt_tokens, prompt_speed, tokens, speed, True, depth)
        with self._lock:
            self._served.append(served)

    @property
    def served(self) -> list[Served]:
        with self._lock:
            return list(self._served)
