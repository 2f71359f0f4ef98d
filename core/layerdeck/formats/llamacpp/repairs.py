"""What a reader says about a text, and which of that keeps a plan from being called fitting.

A reader reports each thing that it mends, drops or guesses as one sentence in its `repairs`.
Every such sentence goes into `Plan.left_out`, unless the reader has marked it `Harmless`.
"""

from collections.abc import Iterable

from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.flags import Effect

_MOST_NAMED = 20


class Harmless(str):
    """A repair that is known to change no memory."""


def mended(repairs: list[str], sentence: str) -> None:
    repairs.append(Harmless(sentence))


def may_take_memory(word: str) -> bool:
    """False only for a flag that the table knows to take none."""
    flag = flags.find(word)
    return flag is None or flag.places or Effect.MEMORY in flag.effects


def about(word: str, rest: str) -> str:
    """A repair of one flag. It starts with the flag, so that giving that later settles it."""
    sentence = f"{flags.long_name(word):.80} {rest}"
    return sentence if may_take_memory(word) else Harmless(sentence)


def unread_file(path: str) -> str:
    return f"The variables in {path:.200} were not read."


def left_out(repairs: Iterable[str]) -> tuple[str, ...]:
    parts = [repair.removesuffix(".") for repair in repairs if not isinstance(repair, Harmless)]
    if len(parts := list(dict.fromkeys(parts))) > _MOST_NAMED:
        parts[_MOST_NAMED:] = ["More parts of the text were left out than are named here"]
    return tuple(parts)
