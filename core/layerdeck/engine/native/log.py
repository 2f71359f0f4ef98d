"""Collects the engine's log inside a worker."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_void_p
from typing import Any

import llama_cpp

DEBUG, ERROR, _CONTINUED = 1, 4, 5
_PREFIXES = re.compile(r"^(\w+_\w+: |error: |error loading model[\w ]*: |operator ?\(\): )+")
_listeners: list[Callable[[int, bytes], None]] = []


def _receive(level: int, text: bytes, _data: Any) -> None:
    if _listeners:
        _listeners[-1](level, text)


_callback = llama_cpp.llama_log_callback(_receive)


class Log:
    """Keeps what the engine logs or, given `on_line`, hands on each line as soon as it is whole."""

    def __init__(self, on_line: Callable[[int, str], None] | None = None) -> None:
        self.errors: list[str] = []
        self._on_line = on_line
        self._kept = bytearray()
        self._level = DEBUG

    def receive(self, level: int, text: bytes) -> None:
        self._level = self._level if level == _CONTINUED else level
        self._kept += text
        if self._level == ERROR:
            self.errors += text.decode(errors="replace").splitlines()
        if self._on_line:
            *lines, self._kept = self._kept.split(b"\n")
            for line in lines:
                self._on_line(self._level, line.decode(errors="replace"))

    def text(self) -> str:
        return self._kept.decode(errors="replace")

    def cause(self, fallback: str = "no reason given") -> str:
        """The first error, which is the specific one, without its function names."""
        if not self.errors:
            return fallback
        return _PREFIXES.sub("", self.errors[0]).rstrip(".")

    @contextmanager
    def listening(self) -> Iterator[None]:
        llama_cpp.llama_log_set(_callback, c_void_p())
        self.errors.clear()
        _listeners.append(self.receive)
        try:
            yield
        finally:
            _listeners.pop()
