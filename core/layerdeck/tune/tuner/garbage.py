"""Tells broken output from sound output. A broken run can be the fastest of all."""

import zlib
from collections.abc import Sequence

_SHORTEST_JUDGED = 40  # characters
_SAME_START = 3
_LEAST_SHARED_WORDS = 0.2


def _variety(text: str) -> float:
    data = text.encode(errors="replace")
    return len(zlib.compress(data)) / max(len(data), 1)


def _broken_share(text: str) -> float:
    broken = (c == "\ufffd" or not (c.isprintable() or c.isspace()) for c in text)
    return sum(broken) / max(len(text), 1)


def _is_unrelated(text: str, reference: str) -> bool:
    """Other kernels round otherwise, so greedy replies may part, but not at once and wholly."""
    words, reference_words = set(text.lower().split()), set(reference.lower().split())
    shared = len(words & reference_words) / max(min(len(words), len(reference_words)), 1)
    return text[:_SAME_START] != reference[:_SAME_START] and shared < _LEAST_SHARED_WORDS


def garbage_in(texts: Sequence[str], references: Sequence[str]) -> str:
    """What is wrong with some replies, beside the user's own plan's to the same prompts."""
    pairs = [
        pair for pair in zip(texts, references, strict=False) if len(pair[1]) >= _SHORTEST_JUDGED
    ]
    for text, reference in pairs:
        if _broken_share(text) > _broken_share(reference) + 0.2:
            return "Its output was full of broken characters."
        length = min(len(text), len(reference))
        if (
            length >= _SHORTEST_JUDGED
            and _variety(text[:length]) < _variety(reference[:length]) / 2
        ):
            return "Its output only repeated itself."
    if pairs and all(_is_unrelated(*pair) for pair in pairs):
        return "Its output had nothing in common with your plan's."
    return ""
