"""Counts the steps that the engine's std::regex would take to search a name.

A timeout in the `regex` package can't stand in for this count: that package answers `(.*)*x$` at
once where libstdc++ hangs, and a time limit would depend on the machine.
"""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from layerdeck.plan.regex.syntax import UNBOUNDED, Kind, Node

_MAX_STEPS = 200_000  # for one name
_FEW_REPEATS = 8


def would_hang(tree: Node, names: Iterable[str]) -> bool:
    # Most patterns are too simple to hang on any name, which spares the walk over each one.
    if _most_ways(tree) * UNBOUNDED <= _MAX_STEPS:
        return False
    # Names that differ only in their digits are walked once, with 0 standing for any digit.
    for shape in {re.sub("[0-9]", "0", name) for name in names}:
        walk = _Walk(shape)
        walk.advance(tree, Counter(range(len(shape) + 1)))
        if walk.steps > _MAX_STEPS:
            return True
    return False


def _most_ways(node: Node) -> float:
    """A bound, from the pattern alone, on the ways to match it at one position."""
    counts = [_most_ways(part) for part in node.parts]
    if node.kind is Kind.EITHER:
        return sum(counts)
    if node.kind is Kind.REPEAT:
        ways = counts[0]
        is_one_character = ways <= 1 and node.parts[0].kind is Kind.CHARACTER
        if node.high > _FEW_REPEATS and not is_one_character:
            return _MAX_STEPS + 1
        if ways < _MAX_STEPS:
            ways **= min(node.high, _FEW_REPEATS)
        return ways * (node.high - node.low + 1)
    product = 1.0
    for count in counts:
        product = min(product * count, _MAX_STEPS + 1)
    return product


class _Walk:
    """Counts the steps of a backtracking search without making them one by one."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.steps = 0

    def advance(self, node: Node, ways: Counter[int]) -> Counter[int]:
        """From the number of ways to reach each position before the node, those after it."""
        self.steps += ways.total()
        if not ways or self.steps > _MAX_STEPS:
            return Counter()
        if node.kind is Kind.CHARACTER:
            fitting = _fitting_positions(node.text, self._name)
            return Counter({at + 1: count for at, count in ways.items() if at in fitting})
        if node.kind is Kind.EITHER:
            return sum((self.advance(part, ways) for part in node.parts), Counter())
        if node.kind is Kind.REPEAT:
            reached = Counter(ways if node.low == 0 else ())
            for turn in range(1, node.high + 1):
                ways = self.advance(node.parts[0], ways)
                if turn >= node.low:
                    reached.update(ways)
                if not ways:
                    break
            return reached
        after = ways
        for part in node.parts:
            after = self.advance(part, after)
            if not after:
                break
        return ways if node.kind is Kind.ASSERTION else after


@lru_cache(4096)
def _fitting_positions(character: str, name: str) -> frozenset[int]:
    """Where in a name a character fits. A 0 in the name stands for any digit."""
    fits = re.compile(character).fullmatch
    fits_a_digit = any(map(fits, "0123456789"))
    return frozenset(at for at, c in enumerate(name) if (fits_a_digit if c == "0" else fits(c)))
