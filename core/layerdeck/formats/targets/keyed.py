"""What the configs that are one table of named values have in common."""

import json
import re
from collections.abc import Collection
from pathlib import PureWindowsPath
from typing import Any

from layerdeck.base.errors import InputError
from layerdeck.formats.llamacpp.parse import Flags
from layerdeck.formats.targets.results import Candidate

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|(?://|#)[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])")


def plain_json(text: str) -> str:
    """Without comments and trailing commas, which .NET allows and people add. Lines stay."""
    for extra in (_COMMENT, _LAST_COMMA):
        text = extra.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    return text


def _number(text: str) -> int | float:
    """JSON has one kind of number, and some writers spell 12 as 12.0."""
    number = float(text)
    return int(number) if number.is_integer() else number


def json_object(text: str, keys: Collection[str], title: str) -> dict[str, Any] | None:
    """The JSON object, if the text is one with any of these keys."""
    if not any(re.search(rf'"{key}"\s*:', text) for key in keys):
        return None
    text = plain_json(text)
    if not text.lstrip().startswith("{"):
        return None
    try:
        values: dict[str, Any] = json.loads(text, parse_float=_number)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The {title} file is not valid JSON: {error}.") from None
    return values if values.keys() & keys else None


def named_by_model(flags: Flags, title: str) -> Candidate:
    # A Windows path is cut at either kind of slash.
    return Candidate(PureWindowsPath(flags.model).name or title, flags)
