"""What an exporter returns."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Exported:
    text: str
    losses: list[str] = field(default_factory=list)  # what the target can't express
