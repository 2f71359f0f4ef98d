"""What the writers and the readers of formats return."""

from dataclasses import dataclass, field

from layerdeck.formats.llamacpp.parse import Flags


@dataclass(frozen=True)
class Exported:
    text: str
    losses: list[str] = field(default_factory=list)  # what the target can't express
    summary: str = ""  # which entry of an existing config was added or updated


@dataclass(frozen=True)
class Candidate:
    """One model of a config, or one reading of an ambiguous command. Of several, the user picks."""

    title: str
    flags: Flags
