"""Reading the TOML files that people edit by hand, with errors that name the line."""

import difflib
import re
import tomllib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from layerdeck.base.errors import InputError
from layerdeck.base.files import read_text
from layerdeck.base.units import parse_count, parse_size

T = TypeVar("T")
TRUE_WORDS = ("on", "enabled", "true", "1", "yes")
FALSE_WORDS = ("off", "disabled", "false", "0", "no")
_TYPOGRAPHIC_VALUE = re.compile(r"(?m)^([^=\n\"'#]+=[ \t]*)[“”„]([^\"\n“”]*)[“”]")
_BARE_VALUE = re.compile(
    r"(?mi)^([\w \t-]+=[ \t]*)"
    r"([0-9][0-9.,]*[ \t]*[kmgt](?:i?b)?|true|false|on|off)([ \t]*(?:#.*)?)$"
)


class NewerFormatError(InputError):
    """A later release wrote the file."""


def parse_switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in TRUE_WORDS + FALSE_WORDS:
        raise InputError(f"{value!r} is neither on nor off.")
    return word in TRUE_WORDS


def as_text(value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"{value!r} should be text in quotes.")
    return value


def as_texts(value: object) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise InputError(f"{value!r} should be a list in square brackets.")
    return tuple(as_text(item) for item in value)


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


def _fold(key: str) -> str:
    return key.strip().lower().replace("-", "_")


class Table:
    """One table of a document. Keys ignore case; a key that nobody reads is an error."""

    def __init__(self, values: dict[str, Any], lines: list[str], origin: str, start: int) -> None:
        self.raw = values
        self._values = {_fold(key): value for key, value in values.items()}
        self._lines, self._origin, self._start = lines, origin, start

    def _line(self, key: str, skip: int = 0) -> int:
        spelled = re.escape(key).replace("_", "[_-]")
        pattern = re.compile(rf"\s*(\[+\s*([\w.]+\.)?)?[\"']?{spelled}[\"']?\s*[=\]]", re.I)
        found = [n for n in range(self._start, len(self._lines)) if pattern.match(self._lines[n])]
        return found[min(skip, len(found) - 1)] if found else self._start

    @contextmanager
    def at(self, key: str) -> Iterator[None]:
        """Give the errors raised inside the line of this key."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self._origin}, line {self._line(key) + 1}: {error}") from None

    def allow(self, keys: Collection[str]) -> None:
        seen: set[str] = set()
        for key in map(_fold, self.raw):
            with self.at(key):
                if key in seen:
                    raise InputError(f"{key} is given twice.")
                if key not in keys:
                    near = difflib.get_close_matches(key, list(keys), 1)
                    hint = f"; did you mean {near[0]}?" if near else "."
                    raise InputError(f"{key!r} is not a known key{hint}")
            seen.add(key)

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def need(self, key: str, convert: Callable[[Any], T]) -> T:
        with self.at(key):
            if key not in self._values:
                raise InputError(f"{key} is missing.")
            return convert(self._values[key])

    def get(self, key: str, convert: Callable[[Any], T], default: T) -> T:
        return self.need(key, convert) if key in self._values else default

    def table(self, key: str) -> "Table":
        return self._child(key, self._values.get(key, {}), 0)

    def tables(self, key: str) -> list["Table"]:
        items = self._values.get(key, [])
        items = items if isinstance(items, list) else [items]
        return [self._child(key, item, index) for index, item in enumerate(items)]

    def _child(self, key: str, values: object, index: int) -> "Table":
        if not isinstance(values, dict):
            with self.at(key):
                raise InputError(f"{key} should be a table, like [{key}].")
        return Table(values, self._lines, self._origin, self._line(key, index))


def _load(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        # Curly quotes, `True` and an unquoted `32k` have only one possible meaning.
        # A code fence from a chat is blanked, which keeps the line numbers.
        text = re.sub(r"(?m)^```\w*[ \t]*$", "", text)
        text = _TYPOGRAPHIC_VALUE.sub(r'\1"\2"', text.replace("\u00a0", " "))
        return tomllib.loads(_BARE_VALUE.sub(r'\1"\2"\3', text))


def parse_document(text: str, origin: str, kind: str, version: int) -> Table:
    """Parse a versioned document, refusing one that a later release wrote."""
    try:
        root = Table(_load(text), text.split("\n"), origin, 0)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not valid TOML: {error}.") from None
    if "version" not in root:
        raise InputError(f"{origin} is not a Layerdeck {kind}: it has no version.")
    found = root.need("version", as_count)
    if not 1 <= found <= version:
        raise NewerFormatError(
            f"{origin} has {kind} format {found}, and this Layerdeck reads up to {version}; "
            "a newer Layerdeck is needed to open it."
        )
    return root


def refuse_newer(path: Path, kind: str, version: int) -> None:
    """Call before saving, so that a later release's file is never overwritten."""
    try:
        if path.is_file():
            parse_document(read_text(path), path.name, kind, version)
    except NewerFormatError:
        raise
    except InputError:
        return


def dump_document(record: dict[str, Any]) -> str:
    import tomlkit  # slow to import, and only saving needs it

    # tomlkit writes ESC as \e, which only TOML 1.1 reads.
    parts = tomlkit.dumps(record).split("\\\\")
    return "\\\\".join(part.replace("\\e", "\\u001b") for part in parts)
