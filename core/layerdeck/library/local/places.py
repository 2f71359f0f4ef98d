"""The folders that hold models: other apps' stores, and the user's own."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from layerdeck.base.errors import InputError
from layerdeck.base.files import read_text
from layerdeck.base.json_store import preferences

OLLAMA, HUGGING_FACE = "Ollama", "Hugging Face"
_FOLDERS = "model_folders"


class Place(NamedTuple):
    path: Path
    app: str = ""  # empty for a folder that the user added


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


def _from_variable(variable: str, *below: str) -> list[Path]:
    """The folder that an environment variable names, or none if it is not set."""
    value = os.environ.get(variable)
    return [Path(value, *below).absolute()] if value else []


def _lm_studio(home: Path) -> Iterator[Path]:
    bases = [home / ".cache/lm-studio", home / ".lmstudio"]
    if pointer := read_if_file(home / ".lmstudio-home-pointer").strip():
        bases.insert(0, Path(pointer))
    for base in bases:
        yield base / "models"
        moved = read_json_object(base / "settings.json").get("downloadsFolder")
        if isinstance(moved, str) and "\0" not in moved and Path(moved).is_absolute():
            yield Path(moved)


def app_places() -> list[Place]:
    """Where other apps keep models, whether or not they are installed."""
    home = Path.home()
    xdg_cache = [*_from_variable("XDG_CACHE_HOME"), home / ".cache"]
    system_ollama: list[Path] = []
    if sys.platform == "win32":
        cache, data = (
            _from_variable("LOCALAPPDATA"),
            [*_from_variable("APPDATA"), *_from_variable("LOCALAPPDATA")],
        )
    elif sys.platform == "darwin":
        cache, data = [home / "Library/Caches"], [home / "Library/Application Support"]
    else:
        cache, data = (
            xdg_cache,
            [*_from_variable("XDG_DATA_HOME"), home / ".local/share", home / ".config"],
        )
        system_ollama = [Path("/usr/share/ollama/.ollama/models")]
    stores = {
        "LM Studio": list(_lm_studio(home)),
        OLLAMA: [*(_from_variable("OLLAMA_MODELS") or system_ollama), home / ".ollama/models"],
        HUGGING_FACE: [
            *_from_variable("HF_HUB_CACHE"),
            *_from_variable("HUGGINGFACE_HUB_CACHE"),
            *_from_variable("HF_HOME", "hub"),
            *(base / "huggingface/hub" for base in xdg_cache),
        ],
        "llama.cpp": [*_from_variable("LLAMA_CACHE"), *(base / "llama.cpp" for base in cache)],
        "Jan": [
            *(base / "Jan/data" / end for base in data for end in ("llamacpp/models", "models")),
            home / "jan/models",
        ],
        "GPT4All": [*(base / "nomic.ai/GPT4All" for base in data), home / ".cache/gpt4all"],
    }
    return [Place(path, app) for app, paths in stores.items() for path in dict.fromkeys(paths)]


def user_folders() -> list[Path]:
    return [Path(text) for text in sorted(preferences.texts(_FOLDERS)) if "\0" not in text]


def _absolute(folder: str | Path) -> str:
    return os.path.abspath(os.path.expanduser(folder))  # noqa: PTH100, PTH111


def add_folder(folder: str | Path) -> None:
    if not folder or not os.path.isdir(_absolute(folder)):  # noqa: PTH112
        raise InputError(f"{str(folder)!r} is not a folder.")
    preferences.remember(_FOLDERS, _absolute(folder))


def remove_folder(folder: str | Path) -> None:
    """Stop looking there. The files stay."""
    if _absolute(folder) not in preferences.texts(_FOLDERS):
        raise InputError(f"{folder} is not one of the folders that you added.")
    preferences.forget(_FOLDERS, _absolute(folder))


def store_owner(file: Path) -> str:
    """The app whose store holds this file, by whatever links it is reached; or nothing."""
    spellings = {file, Path(os.path.realpath(file.parent), file.name), Path(os.path.realpath(file))}
    for place in app_places():
        roots = (place.path, os.path.realpath(place.path))
        if any(path.is_relative_to(root) for path in spellings for root in roots):
            return place.app
    # A store that was moved by a variable we can't see still has its shape.
    for path in spellings:
        if path.parent.name == "blobs" and path.name.startswith("sha256-"):
            return OLLAMA
        if any(part.startswith("models--") for part in path.parent.parts):
            return HUGGING_FACE
    return ""
