"""The folders that hold models: other apps' stores, and the user's own."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from layerdeck.base.errors import InputError
from layerdeck.base.json_store import preferences
from layerdeck.library.local import moved

OLLAMA, HUGGING_FACE = "Ollama", "Hugging Face"
_FOLDERS = "model_folders"
_SYSTEM_UNITS = Path("/etc/systemd/system")


class Place(NamedTuple):
    path: Path
    app: str = ""  # empty for a folder that the user added


def _from_variable(variable: str, *below: str) -> list[Path]:
    """The folder that an environment variable names, or none if it is not set."""
    value = os.environ.get(variable)
    return [Path(value, *below).absolute()] if value else []


def _ollama(home: Path, data: list[Path]) -> list[Path]:
    stores = _from_variable("OLLAMA_MODELS")
    if not stores and sys.platform == "linux":
        stores += moved.ollama_service_stores(_SYSTEM_UNITS)
        stores.append(Path("/usr/share/ollama/.ollama/models"))
    stores += moved.ollama_service_stores(home / ".config/systemd/user")
    for folder in (*(base / "Ollama" for base in data), home / ".ollama"):
        stores += moved.ollama_app_store(folder / "db.sqlite")
    return [*stores, home / ".ollama/models"]


def app_places() -> list[Place]:
    """Where other apps keep models, whether or not they are installed."""
    home = Path.home()
    xdg_cache = [*_from_variable("XDG_CACHE_HOME"), home / ".cache"]
    if sys.platform == "win32":
        cache = _from_variable("LOCALAPPDATA")
        data = [*_from_variable("APPDATA"), *_from_variable("LOCALAPPDATA")]
    elif sys.platform == "darwin":
        cache, data = [home / "Library/Caches"], [home / "Library/Application Support"]
    else:
        cache = xdg_cache
        data = [*_from_variable("XDG_DATA_HOME"), home / ".local/share"]
        data += [*_from_variable("XDG_CONFIG_HOME"), home / ".config"]
    stores = {
        "LM Studio": list(moved.lm_studio_stores(home)),
        OLLAMA: _ollama(home, data),
        HUGGING_FACE: [
            *_from_variable("HF_HUB_CACHE"),
            *_from_variable("HUGGINGFACE_HUB_CACHE"),
            *_from_variable("HF_HOME", "hub"),
            *(base / "huggingface/hub" for base in xdg_cache),
        ],
        "llama.cpp": [*_from_variable("LLAMA_CACHE"), *(base / "llama.cpp" for base in cache)],
        "Jan": [*moved.jan_stores(data), home / "jan/models"],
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
