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
    fix_label: str = ""  # with no `fix`, the remedy is Fit, which takes too long to be an edit
    fix: Callable[[Plan], Plan] | None = field(default=None, compare=False)
