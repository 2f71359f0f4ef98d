"""Something to tell the user about a plan, and the edit that mends it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from layerdeck.plan.plan import Plan

Level = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class Note:
    level: Level
    text: str
    fix_label: str = ""
    fix: Callable[[Plan], Plan] | None = field(default=None, compare=False)

    @property
    def asks_for_fit(self) -> bool:
        """Its remedy is the search for a placement, which takes too long to be an edit."""
        return bool(self.fix_label) and self.fix is None
