"""Where other apps' own settings say that their stores were moved to. Nothing is written."""

import json
import re
import shlex
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from layerdeck.base.errors import InputError
from layerdeck.base.files import read_text


def read_if_file(path: Path) -> str:
    """Another app's small file, or nothing. A pipe would block, so it is never opened."""
    with suppress(OSError, InputError):
        return read_text(path) if path.is_file() else ""
    return ""


def read_json_object(path: Path) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(content := json.loads(read_if_file(path)), dict):
            return content
    return {}


def _folder(setting: object) -> list[Path]:
    """The folder that a setting names, or none if it is no absolute path."""
    is_path = isinstance(setting, str) and "\0" not in setting and Path(setting).is_absolute()
    return [Path(str(setting))] if is_path else []


def lm_studio_stores(home: Path) -> Iterator[Path]:
    bases = [home / ".cache/lm-studio", home / ".lmstudio"]
    if pointer := read_if_file(home / ".lmstudio-home-pointer").strip():
        bases.insert(0, Path(pointer))
    for base in bases:
        yield base / "models"
        yield from _folder(read_json_object(base / "settings.json").get("downloadsFolder"))


def jan_stores(data_folders: Iterable[Path]) -> Iterator[Path]:
    for base in data_folders:
        roots = [base / "Jan/data"]
        for name in ("Jan", "jan.ai.app"):
            roots += _folder(read_json_object(base / name / "settings.json").get("data_folder"))
        for root in roots:
            yield from (root / "llamacpp/models", root / "models")


def ollama_app_store(database: Path) -> list[Path]:
    """The desktop app's "Model location"."""
    with suppress(sqlite3.Error, OSError):
        if database.is_file():
            address = f"{database.absolute().as_uri()}?mode=ro"
            with closing(sqlite3.connect(address, timeout=1, uri=True)) as connection:
                row = connection.execute("SELECT models FROM settings").fetchone()
            return _folder(row[0]) if row else []
    return []


def ollama_service_stores(units: Path) -> Iterator[Path]:
    """On Linux the store is moved in the service's unit, whose variables no shell has."""
    for unit in (units / "ollama.service", *sorted(units.glob("ollama.service.d/*.conf"))):
        text = re.sub(r"\\\r?\n", " ", read_if_file(unit))
        for assignments in re.findall(r"(?m)^[ \t]*Environment[ \t]*=(.*)", text):
            with suppress(ValueError):  # an unclosed quote, for which systemd skips the line too
                for word in shlex.split(assignments):
                    name, _, value = word.partition("=")
                    if name == "OLLAMA_MODELS":
                        yield from _folder(value)
