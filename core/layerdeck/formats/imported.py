"""What a reader finds in a text."""

from dataclasses import dataclass

from layerdeck.formats.parse import Flags


@dataclass(frozen=True)
class Candidate:
    """One model of a config, or one reading of an ambiguous command. Of several, the user picks."""

    title: str
    flags: Flags
