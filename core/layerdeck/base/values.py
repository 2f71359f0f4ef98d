"""Single values as people type them: in a file, on a command line or in a dialog."""

import re

from layerdeck.base.errors import InputError
from layerdeck.base.units import parse_count, parse_size

TRUE_WORDS = ("on", "enabled", "true", "1", "yes")
FALSE_WORDS = ("off", "disabled", "false", "0", "no")


def parse_switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in TRUE_WORDS + FALSE_WORDS:
        raise InputError(f"{value!r} is neither on nor off.")
    return word in TRUE_WORDS


def as_text(value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"{value!r} should be text in quotes.")
    return value


def as_count(value: object) -> int:
    count = parse_count(str(value))
    if count < 0:
        raise InputError(f"{value!r} can't be negative.")
    return count


def as_size(value: object) -> int:
    return parse_size(str(value))


def as_number(value: object) -> float:
    if not re.fullmatch(r"[0-9]{1,15}([.,][0-9]+)?", str(value).strip()):
        raise InputError(f"{value!r} is not a number of zero or more.")
    return float(str(value).replace(",", "."))
