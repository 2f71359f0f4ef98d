"""Matches override patterns as the engine's std::regex does, and refuses those that hang it."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from layerdeck.base.errors import InputError
from layerdeck.plan.regex.backtracking import would_hang
from layerdeck.plan.regex.syntax import Node, bytewise, parse


class _Translation(NamedTuple):
    compiled: re.Pattern[str]
    tree: Node


@lru_cache(256)
def _translate(pattern: str) -> _Translation:
    tree = parse(pattern)
    return _Translation(re.compile(tree.text, re.ASCII), tree)


def check_pattern(pattern: str) -> None:
    """Raise InputError if the engine could not compile the pattern."""
    _translate(pattern)


@lru_cache(256)
def _would_hang(pattern: str, names: tuple[str, ...]) -> bool:
    """One import asks this more than once, and a long pattern takes a while."""
    return would_hang(_translate(pattern).tree, names)


def find_matches(pattern: str, names: Sequence[str]) -> list[int]:
    """The indices of the names that hold a match. A pattern that would hang is refused."""
    compiled = _translate(pattern).compiled
    if not all(map(str.isascii, names)):
        names = [bytewise(name) for name in names]
    if _would_hang(pattern, tuple(names)):
        raise InputError(
            f"The pattern {pattern[:80]!r} backtracks so much that loading would hang; "
            "remove its nested or repeated wildcards."
        )
    return [index for index, name in enumerate(names) if compiled.search(name)]
