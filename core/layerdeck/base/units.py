"""Sizes, counts and layer ranges as people type and read them."""

import re
from collections.abc import Iterable

from layerdeck.base.errors import InputError

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40
MAX_SIZE = 1 << 60
MAX_LAYERS = 4096
_MULTIPLES = {"": 1, "k": KIB, "m": MIB, "g": GIB, "t": TIB}
_SIZE = re.compile(r"([0-9]{1,19})(?:([.,])([0-9]{1,12}))?\s*(?:([kmgt])(?:i?b)?|(b|bytes))?", re.I)


def parse_size(text: str) -> int:
    """Read '24GiB', '24 GB', '24G' or '23,5 GiB' as bytes. All multiples are binary."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise InputError(f"{text!r} is not a size; write it like 24GiB or 512MiB.")
    whole, separator, fraction, prefix, plain = match.groups("")
    if separator == "," and len(fraction) == 3:
        raise InputError(f"{text!r} is ambiguous; drop the comma or use a decimal point.")
    size = int(whole + fraction) * _MULTIPLES[prefix.lower()] // int(10 ** len(fraction))
    if not prefix and not plain and (0 < size < MIB or fraction):
        raise InputError(f"{text!r} has no unit; write it like {whole}GiB or {whole}MiB.")
    if size > MAX_SIZE:
        raise InputError(f"{text!r} is larger than any memory.")
    return size


def parse_count(text: str) -> int:
    """Read '32768' or '32k'."""
    match = re.fullmatch(r"([+-]?[0-9]{1,12})\s*([km]?)", text.strip(), re.I)
    if not match:
        raise InputError(f"{text!r} is not a whole number.")
    return int(match[1]) * _MULTIPLES[match[2].lower()]


def format_size(size: float) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if abs(size) >= unit:
            value = size / unit
            return f"{value:.{2 if abs(value) < 10 else 1}f} {name}"
    return f"{size:.0f} B"


def exact_size(size: int) -> str:
    """The shortest text that parse_size reads back as the same number."""
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def format_count(count: float) -> str:
    """Parameter counts as model cards write them: 235B, 3.3B, 400M."""
    for unit, name in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= unit:
            return f"{count / unit:.{1 if count < 10 * unit else 0}f}{name}"
    return f"{count:.0f}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def runs(numbers: Iterable[int]) -> list[tuple[int, int]]:
    """Group numbers into inclusive (first, last) runs."""
    found: list[tuple[int, int]] = []
    for number in sorted(set(numbers)):
        if found and found[-1][1] == number - 1:
            found[-1] = (found[-1][0], number)
        else:
            found.append((number, number))
    return found


def format_ranges(numbers: Iterable[int]) -> str:
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in runs(numbers))


def parse_ranges(text: str) -> list[int]:
    """Expand '0-2, 7, 9-13/2' to [0, 1, 2, 7, 9, 11, 13]."""
    numbers: set[int] = set()
    for part in text.replace("–", "-").split(","):
        match = re.fullmatch(r"\s*([0-9]{1,4})\s*(?:-\s*([0-9]{1,4})(?:/([1-9][0-9]?))?)?\s*", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < MAX_LAYERS:
            raise InputError(f"{text!r} is not a layer range; write it like 0-11, 20.")
        numbers.update(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return sorted(numbers)


def round_up(size: int, alignment: int) -> int:
    return size + -size % alignment
