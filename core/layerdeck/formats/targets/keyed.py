"""Reads another program's named values by restating them as llama-server's flags."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import PureWindowsPath
from typing import Any, TypeVar

from layerdeck.base.errors import InputError
from layerdeck.base.ggml_types import type_by_id
from layerdeck.formats.llamacpp.parse import FlagError, Flags, parse_flags
from layerdeck.formats.targets.results import Candidate
from layerdeck.plan.regex import check_pattern
from layerdeck.plan.spec import Override

T = TypeVar("T")
SPLIT_MODES = ("none", "layer", "row", "tensor")  # by the engine's numbers
_KINDS = {bool: "true or false", int: "a whole number", str: "text", list: "a list"}


def json_object(text: str, keys: Collection[str], title: str) -> dict[str, Any] | None:
    """The JSON object, if the text is one with any of these keys."""
    text = text.lstrip("\ufeff \t\r\n")
    if not text.startswith("{") or not any(re.search(rf'"{key}"\s*:', text) for key in keys):
        return None
    try:
        values: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The {title} file is not valid JSON: {error}.") from None
    return values if values.keys() & keys else None


def load_mode(mmap: bool, mlock: bool) -> str:
    return ("mmap+mlock" if mlock else "mmap") if mmap else "mlock" if mlock else "none"


class KeyedReader:
    """Collects Flags. A null counts as absent, and an error names the key at fault."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values
        self.flags = Flags()

    def get(self, key: str, kind: type[T], default: T) -> T:
        value = self.values.get(key)
        if value is None:
            return default
        if kind is list and isinstance(value, tuple):
            value = list(value)
        if kind is bool and value in (0, 1):
            value = bool(value)
        if type(value) is not kind:
            raise InputError(f"{key} should be {_KINDS.get(kind, 'a table')}, not {value!r:.60}.")
        return value

    def restate(self, key: str, flag: str, value: object) -> None:
        """Take the value of a key as that of a flag. Empty values say nothing."""
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        if not text:
            return
        try:
            found = parse_flags([flag, text])
        except FlagError as error:
            raise InputError(f"{key}: {error.reason}") from None
        rules = found.placement.pop("overrides", ())
        if rules:
            self.flags.add_rules(*rules)
        self.flags.placement |= found.placement
        self.flags.settings |= found.settings
        self.flags.model = found.model or self.flags.model
        self.flags.rpc += found.rpc
        self.flags.repairs += found.repairs

    def take(self, key: str, flag: str, default: object) -> None:
        """The default is the other program's, and gives the type too."""
        self.restate(key, flag, self.get(key, type(default), default))

    def take_switch(self, key: str, setting: str, default: bool, negated: bool = False) -> None:
        self.flags.settings[setting] = self.get(key, bool, default) != negated

    def take_cache_type(self, key: str, flag: str) -> None:
        self.restate(key, flag, type_by_id(self.get(key, int, 1)).name.lower())

    def take_split_mode(self, key: str) -> None:
        number = self.get(key, int, 1)
        self.restate(key, "-sm", dict(enumerate(SPLIT_MODES)).get(number, number))

    def take_rule(self, key: str, pair: object) -> None:
        """Patterns that come as separate strings may hold commas."""
        match pair:
            case [str(pattern), str(buffer)] if pattern and buffer:
                check_pattern(pattern)
                self.flags.add_rules(Override(pattern, buffer))
            case _:
                raise InputError(f"Each of {key} needs a pattern and a buffer name.")

    def candidate(self, title: str) -> Candidate:
        # A Windows path is cut at either kind of slash.
        return Candidate(PureWindowsPath(self.flags.model).name or title, self.flags)
