"""A chat with one model, kept on disk so that it outlasts a reload and a restart."""

import hashlib
import os
from dataclasses import dataclass, field
from typing import Self

from layerdeck.base.json_store import Store
from layerdeck.engine.messages import Message
from layerdeck.model.model import Model

_OPEN, _CLOSE = "<think>", "</think>"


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


@dataclass
class Conversation:
    source: str = ""  # of its model
    system: str = ""
    messages: list[Message] = field(default_factory=list)

    @property
    def _store(self) -> Store:
        return Store(f"conversations/{hashlib.sha256(os.fsencode(self.source)).hexdigest()[:16]}")

    @classmethod
    def of(cls, model: Model) -> Self:
        store = cls(model.source)._store
        messages = [item for item in store.get("messages", []) if _is_message(item)]
        return cls(model.source, store.get("system", ""), messages)

    def save(self) -> None:
        with self._store.changing() as content:
            content |= {"model": self.source, "system": self.system, "messages": self.messages}

    def request(self) -> list[Message]:
        """Models are trained to see their earlier answers without the reasoning."""
        sent = [{"role": "system", "content": self.system}] if self.system.strip() else []
        for message in self.messages:
            text = message["content"]
            is_answer = message["role"] == "assistant"
            sent.append(
                {
                    "role": message["role"],
                    "content": split_reasoning(text)[1] if is_answer else text,
                }
            )
        return sent
