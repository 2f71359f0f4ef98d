"""Matches override patterns as the engine's C++ ECMAScript regexes do.

Python's dialect accepts more and reads some things differently, so a pattern is parsed here and
written again. The parse also bounds its backtracking, which the engine would sit through.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NoReturn

from layerdeck.base.errors import InputError

MAX_LENGTH = 50_000
_MAX_DEPTH = 50
_MAX_REPEAT = 1000
_MAX_STEPS = 200_000  # of backtracking, on one name
_UNBOUNDED = 64  # longer than any tensor name
_REPEAT = re.compile(r"(?:([*+?])|\{([0-9]{1,9})(,([0-9]{0,9}))?\})\??")
_SHORTHANDS = {"d": "0-9", "w": "A-Za-z0-9_", "s": r" \t-\r"}
_CLASSES = _SHORTHANDS | {
    "digit": "0-9",
    "alpha": "A-Za-z",
    "alnum": "A-Za-z0-9",
    "lower": "a-z",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
    "space": r" \t-\r",
    "blank": r" \t",
    "punct": r"!-/:-@\[-`{-~",
    "graph": "!-~",
    "print": " -~",
    "cntrl": r"\x00-\x1f\x7f",
}
_CONTROLS = {"0": "\0", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}


@dataclass(frozen=True)
class _Node:
    kind: str  # character, check, sequence, either or repeat
    text: str  # in Python's dialect
    parts: tuple["_Node", ...] = ()
    low: int = 0
    high: int = 0


def _bytewise(text: str) -> str:
    """The engine matches bytes, so a letter outside ASCII is several characters."""
    return text if text.isascii() else text.encode(errors="surrogatepass").decode("latin-1")


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._shown = pattern[:80]
        self._pattern, self._position = _bytewise(pattern), 0
        self._opened = 0
        self._closed: set[int] = set()

    def _fail(self, reason: str) -> NoReturn:
        raise InputError(f"The pattern {self._shown!r} is malformed: {reason}.")

    def _at(self, *texts: str) -> bool:
        return self._pattern.startswith(texts, self._position)

    def _eat(self, text: str) -> bool:
        found = self._at(text)
        self._position += len(text) * found
        return found

    def _next(self, missing: str) -> str:
        if self._position >= len(self._pattern):
            self._fail(missing)
        self._position += 1
        return self._pattern[self._position - 1]

    def parse(self) -> _Node:
        if len(self._pattern) > MAX_LENGTH or "\0" in self._pattern:
            self._fail(f"it is over {MAX_LENGTH:,} characters long or holds a NUL")
        node = self._either(0)
        if self._position < len(self._pattern):
            self._fail("a ) closes nothing")
        return node

    def _either(self, depth: int) -> _Node:
        if depth > _MAX_DEPTH:
            self._fail("it nests too deeply")
        options = [self._sequence(depth)]
        while self._eat("|"):
            options.append(self._sequence(depth))
        return _Node("either", "|".join(option.text for option in options), tuple(options))

    def _sequence(self, depth: int) -> _Node:
        parts = []
        while self._position < len(self._pattern) and not self._at("|", ")"):
            parts.append(self._repeated(self._atom(depth)))
        return _Node("sequence", "".join(part.text for part in parts), tuple(parts))

    def _repeated(self, node: _Node) -> _Node:
        for _ in range(_MAX_DEPTH):
            match = _REPEAT.match(self._pattern, self._position)
            if not match:
                return node
            if node.kind == "check":
                self._fail(f"{match[0]} repeats nothing")
            self._position = match.end()
            low = int(match[2] or match[1] == "+")
            open_ended = match[1] in ("*", "+") or match[3] == ","
            high = max(low, _UNBOUNDED) if open_ended else int(match[4] or match[2] or 1)
            if not low <= high <= _MAX_REPEAT:
                self._fail(f"the count {match[0]} is out of range")
            node = _Node("repeat", f"(?:{node.text}){match[0]}", (node,), low, high)
        self._fail("it nests too deeply")

    def _atom(self, depth: int) -> _Node:
        character = self._next("it ends early")
        if character in "*+?{":
            self._fail(f"{character} repeats nothing (this is a regex, so write .* for any text)")
        if character == "(":
            return self._group(depth)
        if character in "^$":
            return _Node("check", "^" if character == "^" else r"\Z")
        if character == "[":
            return _Node("character", self._bracket())
        if character != "\\":
            return _Node("character", r"[^\n\r]" if character == "." else re.escape(character))
        if self._at("b", "B"):
            return _Node("check", "\\" + self._next(""))
        if number := re.match("[1-9][0-9]{0,8}", self._pattern[self._position :][:9]):
            self._position += number.end()
            if int(number[0]) not in self._closed:
                self._fail(f"\\{number[0]} refers to no group")
            anything = (_Node("character", "."),)
            return _Node("repeat", f"(?P=g{number[0]})", anything, 0, _UNBOUNDED)
        escaped = self._escape()
        return _Node("character", re.escape(escaped) if len(escaped) == 1 else escaped)

    def _group(self, depth: int) -> _Node:
        opening = next((mark for mark in ("?:", "?=", "?!") if self._eat(mark)), "")
        if not opening and self._at("?"):
            self._fail("the engine knows only (?: (?= and (?! groups")
        self._opened += not opening
        number = self._opened
        inner = self._either(depth + 1)
        if not self._eat(")"):
            self._fail("a ( is never closed")
        if not opening:
            self._closed.add(number)
        kind = "check" if opening in ("?=", "?!") else "sequence"
        return _Node(kind, f"({opening or f'?P<g{number}>'}{inner.text})", (inner,))

    def _escape(self) -> str:
        """One literal character, or a class in Python's dialect."""
        letter = self._next("it ends with a backslash")
        if letter.lower() in _SHORTHANDS:
            return f"[{'^' * letter.isupper()}{_SHORTHANDS[letter.lower()]}]"
        if letter in "xu":
            digits = "".join(
                self._next("an escape is cut short") for _ in range(2 + 2 * (letter == "u"))
            )
            if not re.fullmatch("[0-9A-Fa-f]+", digits):
                self._fail(f"\\{letter}{digits} is not hexadecimal")
            return chr(int(digits, 16) & 0xFF)
        if letter == "c":
            return self._next("an escape is cut short")
        return "\b" if letter == "b" else _CONTROLS.get(letter, letter)

    def _member(self) -> str:
        character = self._next("a [ is never closed")
        if character == "\\":
            if self._at(*"B123456789"):
                self._fail("that escape can't stand in brackets")
            return self._escape()
        if character == "[" and self._at(":", ".", "="):
            named = re.match(
                r":(\w+):\]|([.=])([A-Za-z])\2\]", self._pattern[self._position :][:12]
            )
            if not named or (named[1] and named[1].lower() not in _CLASSES):
                self._fail("it names an unknown character class")
            self._position += named.end()
            if named[2] == "=":  # an equivalence class holds both cases
                return f"[{named[3]}{named[3].swapcase()}]"
            return f"[{_CLASSES[named[1].lower()]}]" if named[1] else named[3]
        return character

    def _bracket(self) -> str:
        negated = self._eat("^")
        literals, options = "", []
        while not self._eat("]"):
            first = self._member()
            if self._at("-") and not self._at("-]"):
                self._position += 1
                last = self._member()
                if len(first) > 1 or len(last) > 1 or last < first:
                    self._fail(f"{first}-{last} is not a range of characters")
                literals += f"{re.escape(first)}-{re.escape(last)}"
            elif len(first) == 1:
                literals += re.escape(first)
            else:
                options.append(first)
        if literals and not options:
            return f"[{'^' * negated}{literals}]"
        members = "|".join(options + [f"[{literals}]"] * bool(literals)) or "(?!)"
        return f"(?:(?!{members})(?s:.))" if negated else f"(?>{members})"


def _paths(node: _Node) -> float:
    """A bound, from the pattern alone, on the ways to match it at one position."""
    counts = [_paths(part) for part in node.parts]
    if node.kind == "either":
        return sum(counts)
    if node.kind == "repeat":
        ways = counts[0] ** min(node.high, 8) if counts[0] < _MAX_STEPS else counts[0]
        many = node.high > 8 and (counts[0] > 1 or node.parts[0].kind != "character")
        return _MAX_STEPS + 1 if many else ways * (node.high - node.low + 1)
    product = 1.0
    for count in counts:
        product = min(product * count, _MAX_STEPS + 1)
    return product


class _Walk:
    """Counts the steps of a backtracking search without making them one by one."""

    def __init__(self, name: str) -> None:
        self._name, self.steps = name, 0

    def advance(self, node: _Node, ways: Counter[int]) -> Counter[int]:
        self.steps += ways.total()
        if not ways or self.steps > _MAX_STEPS:
            return Counter()
        if node.kind == "character":
            accepted = _accepted(node.text, self._name)
            return Counter({at + 1: count for at, count in ways.items() if at in accepted})
        if node.kind == "either":
            return sum((self.advance(part, ways) for part in node.parts), Counter())
        if node.kind == "repeat":
            reached = Counter(ways if node.low == 0 else ())
            for turn in range(1, node.high + 1):
                ways = self.advance(node.parts[0], ways)
                reached.update(ways if turn >= node.low else ())
                if not ways:
                    break
            return reached
        after = ways
        for part in node.parts:
            after = self.advance(part, after)
        return ways if node.kind == "check" else after


@lru_cache(4096)
def _accepted(character: str, name: str) -> frozenset[int]:
    """Where in a name a character fits. A 0 in the name stands for any digit."""
    test = re.compile(character).fullmatch
    digit = any(map(test, "0123456789"))
    return frozenset(at for at, c in enumerate(name) if (digit if c == "0" else test(c)))


@lru_cache(256)
def _translate(pattern: str) -> tuple[re.Pattern[str], _Node]:
    tree = _Parser(pattern).parse()
    return re.compile(tree.text, re.ASCII), tree


def check_pattern(pattern: str) -> None:
    """Raise InputError if the engine could not compile the pattern."""
    _translate(pattern)


def find_matches(pattern: str, names: Sequence[str]) -> list[int]:
    """The indices of the names that hold a match. A pattern that would hang is refused."""
    compiled, tree = _translate(pattern)
    if not all(map(str.isascii, names)):
        names = [_bytewise(name) for name in names]
    if _paths(tree) * _UNBOUNDED > _MAX_STEPS:
        for shape in {re.sub("[0-9]", "0", name) for name in names}:
            walk = _Walk(shape)
            walk.advance(tree, Counter(range(len(shape) + 1)))
            if walk.steps > _MAX_STEPS:
                raise InputError(
                    f"The pattern {pattern[:80]!r} backtracks so much that loading would hang; "
                    "remove its nested or repeated wildcards."
                )
    return [index for index, name in enumerate(names) if compiled.search(name)]
