"""The one route by which the window tells the user something."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from PySide6.QtCore import QObject, Signal

Level = Literal["error", "warning", "info", "good"]


class Offer(NamedTuple):
    """A button beside a message."""

    label: str
    action: Callable[[], object]


class Message(NamedTuple):
    level: Level
    text: str
    offers: Sequence[Offer] = ()


class Messages(QObject):
    """Holds the message on show. Use it on the GUI thread."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.current: Message | None = None
        self._passing: Message | None = None

    def say(self, level: Level, text: str, offers: Sequence[Offer] = ()) -> None:
        """An empty text takes the last message away."""
        if text or self.current:
            self.current = Message(level, text, offers) if text else None
            self.changed.emit()

    def error(self, text: str) -> None:
        self.say("error", text)

    def passing_warning(self, text: str) -> None:
        """An empty text takes the warning back, unless another message has taken its place."""
        if text:
            self.say("warning", text)
            self._passing = self.current
        elif self.current is self._passing:
            self.clear()

    def clear(self) -> None:
        self.say("info", "")
