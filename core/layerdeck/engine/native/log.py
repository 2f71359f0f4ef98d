"""Collects the engine's log inside a worker."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_void_p, cast
from typing import Any

import llama_cpp

DEBUG, ERROR, _CONTINUED = 1, 4, 5
_listeners: list[Callable[[int, bytes], None]] = []


def _receive(level: int, text: bytes, _data: Any) -> None:
    if _listeners:
        _listeners[-1](level, text)


_callback = llama_cpp.llama_log_callback(_receive)
_ignore = cast(llama_cpp.llama_supports_mmap, llama_cpp.llama_log_callback)


def mute() -> None:
    """Until `unmute`, the engine's lines cost no call into Python."""
    llama_cpp.llama_log_set(_ignore, c_void_p())


def unmute() -> None:
    llama_cpp.llama_log_set(_callback, c_void_p())


class Log:
    """Joins the engine's fragments into lines, and remembers its errors."""

    def __init__(self, on_line: Callable[[int, str], None]) -> None:
        self._on_line = on_line
        self._pending = b""
        self._level = DEBUG
        self.errors: list[str] = []

    def receive(self, level: int, text: bytes) -> None:
        self._level = self._level if level == _CONTINUED else level
        if text.startswith(b"create_tensor: loading"):
            return  # one for each tensor, and of no use
        *lines, self._pending = (self._pending + text).split(b"\n")
        for raw in lines:
            line = raw.decode(errors="replace")
            if self._level == ERROR:
                self.errors.append(line)
            self._on_line(self._level, line)

    def cause(self, fallback: str) -> str:
        """The first error, which is the specific one, without its function names."""
        if not self.errors:
            return fallback
        return re.sub(r"^(\w+_\w+: |error loading model[\w ]*: )+", "", self.errors[0]).rstrip(".")

    @contextmanager
    def listening(self) -> Iterator["Log"]:
        unmute()
        self.errors.clear()
        _listeners.append(self.receive)
        try:
            yield self
        finally:
            _listeners.pop()
