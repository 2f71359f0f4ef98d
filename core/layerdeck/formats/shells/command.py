"""One command of a script, or the value of one of its variables."""

import re
from dataclasses import dataclass, field

from layerdeck.formats.llamacpp.repairs import mended

_ARGUMENT = re.compile(r"%(?:~\w*)?[1-9]|\$[1-9]|\$\{[1-9]\}")


@dataclass
class Command:
    words: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    repairs: list[str] = field(default_factory=list)
    unresolved: set[str] = field(default_factory=set)  # text that stands for an unknown value
    computed: set[str] = field(default_factory=set)  # those of them that only a run would give
    # Where a value was used that only a run would settle, and why. The place is a flag with
    # that value, or a variable of the environment, or empty if it is not known.
    guesses: set[tuple[tuple[str, ...], str]] = field(default_factory=set)
    limits: list[tuple[str, str]] = field(default_factory=list)  # on its memory, as key and value
    fault: str = ""  # why it can't be read, which matters only if it turns out to be llama.cpp's

    def note_unresolved(self, source: str, why: str) -> None:
        """Whether that matters is decided later, by the flag that it turns out to be part of."""
        if source not in self.unresolved:
            mended(self.repairs, f"{source:.80} has no value: {why}.")
        self.unresolved.add(source)

    @property
    def is_argument(self) -> bool:
        """Whether it only stands for an argument of the script, which is then empty."""
        return (
            len(self.words) == 1
            and self.words[0] in self.unresolved
            and bool(_ARGUMENT.fullmatch(self.words[0]))
        )

    def inherit_unknowns(self, other: "Command") -> None:
        self.unresolved |= other.unresolved
        self.computed |= other.computed
        self.guesses |= other.guesses
