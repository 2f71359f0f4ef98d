"""Reading and writing the versioned TOML files that people edit by hand."""

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from layerdeck.base.errors import InputError
from layerdeck.base.files import MAX_TEXT_BYTES, decode_text, read_bytes
from layerdeck.base.values import as_count

KeyPath = tuple[str | int, ...]  # such as ("homes", 1, "device")
_CODE_FENCE = re.compile(r"(?m)^```\w*[ \t]*$")
_TYPOGRAPHIC_VALUE = re.compile(r"(?m)^([^=\n\"'#]+=[ \t]*)[“”„]([^\"\n“”]*)[“”]")
_BARE_VALUE = re.compile(
    r"(?mi)^([\w \t-]+=[ \t]*)"
    r"([0-9][0-9.,]*[ \t]*[kmgt](?:i?b)?|true|false|on|off)([ \t]*(?:#.*)?)$"
)


class NewerFormatError(InputError):
    """A later release wrote the file."""


def fold_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


@dataclass(frozen=True)
class Document:
    """A parsed file, which keeps its text so that a mistake can be given its line."""

    origin: str
    text: str
    values: dict[str, Any]

    @property
    def version(self) -> int:
        folded = {fold_key(key): value for key, value in self.values.items()}
        with self.at("version"):
            return as_count(folded["version"])

    def mistake(self, path: KeyPath, message: str) -> InputError:
        return InputError(f"{self.origin}, line {self._line(path)}: {message}")

    @contextmanager
    def at(self, *path: str | int) -> Iterator[None]:
        """Give the errors raised inside this key's name and line."""
        try:
            yield
        except InputError as error:
            raise self.mistake(path, f"{path[-1]}: {error}") from None

    def _line(self, path: KeyPath) -> int:
        """The parser keeps no positions, so each key is looked for from its parent's line on."""
        start = 0
        starts: list[int] = []
        for step in path:
            if isinstance(step, str):
                key = re.escape(step).replace("_", "[_-]")
                pattern = re.compile(rf"""(?mi)^[ \t\[]*(\w+\.)?["']?{key}["']?[ \t]*[=.\]]""")
                starts = [match.start() for match in pattern.finditer(self.text, start)]
            index = step if isinstance(step, int) else 0
            if index < len(starts):
                start = starts[index]
        return self.text.count("\n", 0, start) + 1


def _load(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        # No TOML parser takes curly quotes, `True`, an unquoted `32k` or a chat's code fence,
        # though each has only one meaning. Mending them moves no line.
        text = _CODE_FENCE.sub("", text).replace("\u00a0", " ")
        text = _TYPOGRAPHIC_VALUE.sub(r'\1"\2"', text)
        return tomllib.loads(_BARE_VALUE.sub(r'\1"\2"\3', text))


def parse_document(text: str, origin: str, kind: str, version: int) -> Document:
    """Parse a versioned document, refusing one that a later release wrote."""
    try:
        document = Document(origin, text, _load(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not valid TOML: {error}.") from None
    if "version" not in map(fold_key, document.values):
        raise InputError(f"{origin} is not a Layerdeck {kind}: it has no version.")
    if document.version < 1:
        raise document.mistake(("version",), f"There is no {kind} format 0; the first is 1.")
    if document.version > version:
        raise NewerFormatError(
            f"{origin} has {kind} format {document.version}, and this Layerdeck reads up to "
            f"{version}; a newer Layerdeck is needed to open it."
        )
    return document


def refuse_newer(path: Path, kind: str, version: int) -> None:
    """Call before saving, so that a later release's file is never overwritten."""
    if not os.path.isfile(path):  # noqa: PTH113
        return
    data = read_bytes(path)
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"{path} is too large to be a {kind}, so it was left alone.")
    try:
        parse_document(decode_text(data, path.name), path.name, kind, version)
    except NewerFormatError:
        raise
    except InputError:
        return


def dump_document(record: dict[str, Any]) -> str:
    import tomlkit  # slow to import, and only saving needs it

    # tomlkit writes ESC as \e, which only TOML 1.1 reads.
    parts = tomlkit.dumps(record).split("\\\\")
    return "\\\\".join(part.replace("\\e", "\\u001b") for part in parts)
