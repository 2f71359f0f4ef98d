"""Parses a pattern in the dialect of the engine's std::regex, and spells it in Python's.

No library reads that dialect: `re`, `regex` and `regress` all accept lookbehind, which the engine
refuses, and misread `[[=a=]]`, which it accepts.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import NoReturn

from layerdeck.base.errors import InputError

MAX_LENGTH = 50_000
_MAX_DEPTH = 50
_MAX_REPEAT = 1000
UNBOUNDED = 64  # This many repeats are as good as endless, since no tensor name is so long.
_REPEAT = re.compile(r"(?:(?P<sign>[*+?])|\{(?P<low>[0-9]{1,9})(?:,(?P<high>[0-9]{0,9}))?\})\??")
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


class Kind(Enum):
    CHARACTER = auto()
    ASSERTION = auto()  # such as ^ or a lookahead, which consume nothing
    SEQUENCE = auto()
    EITHER = auto()
    REPEAT = auto()


@dataclass(frozen=True)
class Node:
    kind: Kind
    text: str  # in Python's dialect
    parts: tuple["Node", ...] = ()
    low: int = 0  # the fewest repeats
    high: int = 0  # the most repeats


def bytewise(text: str) -> str:
    """The engine matches bytes, so a letter outside ASCII is several characters."""
    return text if text.isascii() else text.encode(errors="surrogatepass").decode("latin-1")


def _repeat_range(repeat: re.Match[str]) -> tuple[int, int]:
    if repeat["sign"]:
        return {"*": (0, UNBOUNDED), "+": (1, UNBOUNDED), "?": (0, 1)}[repeat["sign"]]
    low = int(repeat["low"])
    if repeat["high"] is None:
        return low, low
    return low, int(repeat["high"]) if repeat["high"] else max(low, UNBOUNDED)


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._shown = pattern[:80]
        self._pattern, self._position = bytewise(pattern), 0
        self._groups_opened = 0
        self._closed_groups: set[int] = set()

    def _fail(self, reason: str) -> NoReturn:
        raise InputError(f"The pattern {self._shown!r} is malformed: {reason}.")

    def _at(self, *texts: str) -> bool:
        return self._pattern.startswith(texts, self._position)

    def _eat(self, text: str) -> bool:
        found = self._at(text)
        if found:
            self._position += len(text)
        return found

    def _next(self, missing: str) -> str:
        if self._position >= len(self._pattern):
            self._fail(missing)
        self._position += 1
        return self._pattern[self._position - 1]

    def parse(self) -> Node:
        if len(self._pattern) > MAX_LENGTH or "\0" in self._pattern:
            self._fail(f"it is over {MAX_LENGTH:,} characters long or holds a NUL")
        node = self._either(0)
        if self._position < len(self._pattern):
            self._fail("a ) closes nothing")
        return node

    def _either(self, depth: int) -> Node:
        if depth > _MAX_DEPTH:
            self._fail("it nests too deeply")
        options = [self._sequence(depth)]
        while self._eat("|"):
            options.append(self._sequence(depth))
        return Node(Kind.EITHER, "|".join(option.text for option in options), tuple(options))

    def _sequence(self, depth: int) -> Node:
        parts = []
        while self._position < len(self._pattern) and not self._at("|", ")"):
            parts.append(self._repeated(self._atom(depth)))
        return Node(Kind.SEQUENCE, "".join(part.text for part in parts), tuple(parts))

    def _repeated(self, node: Node) -> Node:
        for _ in range(_MAX_DEPTH):
            match = _REPEAT.match(self._pattern, self._position)
            if not match:
                return node
            if node.kind is Kind.ASSERTION:
                self._fail(f"{match[0]} repeats nothing")
            self._position = match.end()
            low, high = _repeat_range(match)
            if not low <= high <= _MAX_REPEAT:
                self._fail(f"the count {match[0]} is out of range")
            node = Node(Kind.REPEAT, f"(?:{node.text}){match[0]}", (node,), low, high)
        self._fail("it nests too deeply")

    def _atom(self, depth: int) -> Node:
        character = self._next("it ends early")
        if character in "*+?{":
            self._fail(f"{character} repeats nothing (this is a regex, so write .* for any text)")
        if character == "(":
            return self._group(depth)
        if character in "^$":
            return Node(Kind.ASSERTION, "^" if character == "^" else r"\Z")
        if character == "[":
            return Node(Kind.CHARACTER, self._bracket())
        if character != "\\":
            return Node(Kind.CHARACTER, r"[^\n\r]" if character == "." else re.escape(character))
        if self._at("b", "B"):
            return Node(Kind.ASSERTION, "\\" + self._next(""))
        if number := re.match("[1-9][0-9]{0,8}", self._pattern[self._position :][:9]):
            self._position += number.end()
            if int(number[0]) not in self._closed_groups:
                self._fail(f"\\{number[0]} refers to no group")
            # A back-reference is costed as any text, since its group may have matched any.
            anything = (Node(Kind.CHARACTER, "."),)
            return Node(Kind.REPEAT, f"(?P=g{number[0]})", anything, 0, UNBOUNDED)
        escaped = self._escape()
        return Node(Kind.CHARACTER, re.escape(escaped) if len(escaped) == 1 else escaped)

    def _group(self, depth: int) -> Node:
        opening = next((mark for mark in ("?:", "?=", "?!") if self._eat(mark)), "")
        if not opening and self._at("?"):
            self._fail("the engine knows only (?: (?= and (?! groups")
        if not opening:
            self._groups_opened += 1
        number = self._groups_opened
        inner = self._either(depth + 1)
        if not self._eat(")"):
            self._fail("a ( is never closed")
        if not opening:
            self._closed_groups.add(number)
        kind = Kind.ASSERTION if opening in ("?=", "?!") else Kind.SEQUENCE
        return Node(kind, f"({opening or f'?P<g{number}>'}{inner.text})", (inner,))

    def _escape(self) -> str:
        """One literal character, or a class in Python's dialect."""
        letter = self._next("it ends with a backslash")
        if letter.lower() in _SHORTHANDS:
            members = _SHORTHANDS[letter.lower()]
            return f"[^{members}]" if letter.isupper() else f"[{members}]"
        if letter in "xu":
            length = 4 if letter == "u" else 2
            digits = "".join(self._next("an escape is cut short") for _ in range(length))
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
            if named[2] == "=":  # An equivalence class holds both cases.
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
            return f"[^{literals}]" if negated else f"[{literals}]"
        if literals:
            options.append(f"[{literals}]")
        members = "|".join(options) or "(?!)"  # Empty brackets match nothing.
        return f"(?:(?!{members})(?s:.))" if negated else f"(?>{members})"


def parse(pattern: str) -> Node:
    """Raise InputError for what the engine could not compile."""
    return _Parser(pattern).parse()
