"""A chat with one model, kept on disk so that it outlasts a reload and a restart."""

import hashlib
import operator
import os
from dataclasses import dataclass, field
from itertools import chain, groupby, pairwise, takewhile
from typing import Self, TypeVar

from layerdeck.base.files import data_dir
from layerdeck.base.folders import private_folder
from layerdeck.base.json_store import Store
from layerdeck.engine.messages import Message
from layerdeck.model.model import Model

T = TypeVar("T")
_OPEN, _CLOSE = "<think>", "</think>"
_FOLDER = "conversations"


def split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning and the answer. Some templates write the opening mark themselves."""
    before, closed, after = text.partition(_CLOSE)
    if before.lstrip().startswith(_OPEN) or (closed and _OPEN not in before):
        return before.lstrip().removeprefix(_OPEN).strip(), after.lstrip()
    return "", text


def _is_message(item: object) -> bool:
    return (
        isinstance(item, dict)
        and item.get("role") in ("user", "assistant")
        and isinstance(item.get("content"), str)
    )


def _store(source: str) -> Store:
    return Store(f"{_FOLDER}/{hashlib.sha256(os.fsencode(source)).hexdigest()[:16]}")


def _merged(stored: list[T], before: list[T], after: list[T]) -> list[T]:
    """Repeat the change from `before` to `after` on a list that others may have changed too."""
    same = len(list(takewhile(bool, map(operator.eq, before, after))))
    newest_first = stored[::-1]
    for removed in before[same:]:
        if removed in newest_first:
            newest_first.remove(removed)
    return newest_first[::-1] + after[same:]


def _exchanges(messages: list[Message]) -> list[list[Message]]:
    """Each question with its answer, so that another window's never comes between the two."""
    starts = [n for n, message in enumerate(messages) if n == 0 or message["role"] == "user"]
    return [messages[start:end] for start, end in pairwise([*starts, len(messages)])]


@dataclass
class Conversation:
    """One window's view of it. A save stores what this window changed, and leaves the rest."""

    source: str = ""  # of its model
    system: str = ""
    messages: list[Message] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._saved = self.system, list(self.messages)

    @classmethod
    def _read(cls, store: Store, source: str) -> Self:
        messages = [item for item in store.get("messages", []) if _is_message(item)]
        return cls(source, store.get("system", ""), messages)

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls._read(_store(model.source), model.source)

    @classmethod
    def stored(cls) -> list[Self]:
        """Those of all models, but for the empty ones."""
        stores = [Store(f"{_FOLDER}/{path.stem}") for path in data_dir().glob(f"{_FOLDER}/*.json")]
        found = [cls._read(store, store.get("model", "")) for store in stores]
        return [one for one in found if one.system or one.messages]

    def save(self) -> None:
        store, (system, messages) = _store(self.source), self._saved
        private_folder(store.path.parent)
        with store.changing() as content:
            stored = self._read(store, self.source)
            lines = _merged(*(text.split("\n") for text in (stored.system, system, self.system)))
            exchanges = _merged(*map(_exchanges, (stored.messages, messages, self.messages)))
            content |= {"model": self.source, "system": "\n".join(lines)}
            content["messages"] = list(chain.from_iterable(exchanges))
        self._saved = self.system, list(self.messages)

    def move_to(self, model: Model) -> None:
        """It goes before whatever was said to that model."""
        target = self.of(model)
        target.system = "\n".join(dict.fromkeys(filter(None, (self.system, target.system))))
        target.messages[:0] = self.messages
        target.save()
        self.system, self.messages = "", []
        self.save()

    def request(self) -> list[Message]:
        """Models are trained to see their earlier answers without the reasoning.

        A question that got no answer joins the next, since many templates refuse two in a row.
        """
        sent = [{"role": "system", "content": self.system}] if self.system.strip() else []
        for role, in_a_row in groupby(self.messages, lambda message: message["role"]):
            text = "\n\n".join(message["content"] for message in in_a_row)
            content = split_reasoning(text)[1] if role == "assistant" else text
            sent.append({"role": role, "content": content})
        return sent
