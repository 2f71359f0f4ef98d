"""Collects the engine's log inside a worker."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_void_p
from typing import Any, Self

import llama_cpp

DEBUG, ERROR, _CONTINUED = 1, 4, 5
_PREFIXES = re.compile(r"^(\w+_\w+: |error: |error loading model[\w ]*: |operator ?\(\): )+")
_listeners: list[Callable[[int, bytes], None]] = []


def _receive(level: int, text: bytes, _data: Any) -> None:
    if _listeners:
        _listeners[-1](level, text)


_callback = llama_cpp.llama_log_callback(_receive)


class _Listener(ABC):
    def __init__(self) -> None:
        self.errors: list[str] = []

    @abstractmethod
    def receive(self, level: int, text: bytes) -> None: ...

    def cause(self, fallback: str = "no reason given") -> str:
        """The first error, which is the specific one, without its function names."""
        if not self.errors:
            return fallback
        return _PREFIXES.sub("", self.errors[0]).rstrip(".")

    @contextmanager
    def listening(self) -> Iterator[Self]:
        llama_cpp.llama_log_set(_callback, c_void_p())
        self.errors.clear()
        _listeners.append(self.receive)
        try:
            yield self
        finally:
            _listeners.pop()


class Log(_Listener):
    """Joins the engine's fragments into lines, and hands each on as soon as it is whole."""

    def __init__(self, on_line: Callable[[int, str], None]) -> None:
        super().__init__()
        self._on_line = on_line
        self._pending = b""
        self._level = DEBUG

    def receive(self, level: int, text: bytes) -> None:
        self._level = self._level if level == _CONTINUED else level
        *lines, self._pending = (self._pending + text).split(b"\n")
        for raw in lines:
            line = raw.decode(errors="replace")
            if self._level == ERROR:
                self.errors.append(line)
            self._on_line(self._level, line)


class Transcript(_Listener):
    """Keeps everything that the engine logs, to be read when it has finished."""

    def __init__(self) -> None:
        super().__init__()
        self._fragments: list[bytes] = []

    def receive(self, level: int, text: bytes) -> None:
        self._fragments.append(text)
        if level == ERROR:
            self.errors += text.decode(errors="replace").splitlines()

    def text(self) -> str:
        return b"".join(self._fragments).decode(errors="replace")
