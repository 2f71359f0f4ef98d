"""One command of a script, or the value of one of its variables."""

from dataclasses import dataclass, field


@dataclass
class Command:
    words: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    repairs: list[str] = field(default_factory=list)
    unresolved: set[str] = field(default_factory=set)  # text that stands for an unknown value
    computed: set[str] = field(default_factory=set)  # those of them that only a run would give
    fault: str = ""  # why it can't be read, which matters only if it turns out to be llama.cpp's

    def inherit_unknowns(self, other: "Command") -> None:
        self.unresolved |= other.unresolved
        self.computed |= other.computed
