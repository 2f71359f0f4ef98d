"""Reads another program's named values by restating them as llama-server's flags."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from layerdeck.base.errors import InputError
from layerdeck.base.ggml_types import type_by_id
from layerdeck.base.values import FALSE_WORDS, TRUE_WORDS, parse_switch
from layerdeck.formats.llamacpp.parse import FlagError, Flags, ServerFit, parse_flags
from layerdeck.formats.llamacpp.repairs import Harmless, about, may_take_memory
from layerdeck.plan.regex import check_pattern
from layerdeck.plan.spec import Override

T = TypeVar("T")
SPLIT_MODES = ("none", "layer", "row", "tensor")  # by the engine's numbers
# The other programs' options that take no memory, in lower case and without - and _.
_TAKES_NO_MEMORY = re.compile(
    r"(?:batch|blas|n)threads(?:batch)?|(?:rope|yarn|chat(?:format|completions)|encoding).*|"
    r"quiet|launch|skiplauncher|showgui|debugmode|password|ssl|nocertify|remotetunnel|multiuser|"
    r"highpriority|foreground|noshift|noperf|lastntokenssize|interruptrequests|defragthreshold|"
    r"checktensors|modelalias"
)
_KINDS = {bool: "true or false", int: "a whole number", str: "text", list: "a list"}


def load_mode(mmap: bool, mlock: bool) -> str:
    return ("mmap+mlock" if mlock else "mmap") if mmap else "mlock" if mlock else "none"


class KeyedReader:
    """Collects Flags. A null is absent, a number may be in quotes, and errors name the key."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values
        self.flags = Flags()
        self._asked: set[str] = set()
        self._flag_of: dict[str, str] = {}

    def unread(self) -> list[str]:
        """The keys that nobody has asked for."""
        return [key for key in self.values if key not in self._asked]

    def report(self, owner: str, names: Iterable[str], why: str = "was left out.") -> None:
        """Say which of the program's options the plan goes without."""
        for name in map(str, names):
            sentence, bare = f"{owner}'s {name:.80} {why}", name.lstrip("-")
            folded = re.sub("[-_]", "", bare.lower())
            if name in self._flag_of:
                sentence = about(self._flag_of[name], f"is not known, since {sentence}")
            elif not may_take_memory(f"--{bare}") or _TAKES_NO_MEMORY.fullmatch(folded):
                sentence = Harmless(sentence)
            self.flags.repairs.append(sentence)

    def get(self, key: str, kind: type[T], default: T) -> T:
        self._asked.add(key)
        value = self.values.get(key)
        if value is None:
            return default
        if kind is list and isinstance(value, tuple):
            value = list(value)
        if kind is bool and str(value).lower() in TRUE_WORDS + FALSE_WORDS:
            value = parse_switch(value)
        if kind is int and isinstance(value, str) and re.fullmatch(r" *-?[0-9]{1,18} *", value):
            value = int(value)
        if type(value) is not kind:
            raise InputError(f"{key} should be {_KINDS.get(kind, 'a table')}, not {value!r:.60}.")
        return value

    def restate(self, key: str, flag: str, value: object) -> None:
        """Take the value of a key as that of a flag. Empty values say nothing."""
        self._flag_of[key] = flag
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
        self.flags.given |= found.given
        if found.fit != ServerFit():
            self.flags.fit = found.fit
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
                self.flags.add_rules(Override(pattern, buffer.strip()))
            case _:
                raise InputError(f"Each of {key} needs a pattern and a buffer name.")
