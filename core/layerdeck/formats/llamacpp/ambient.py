"""Settings that llama.cpp's programs pick up by themselves."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from layerdeck.base.errors import InputError
from layerdeck.base.files import read_text
from layerdeck.formats.llamacpp import flags

_SYSTEM_FOLDER = "/etc"


def stands_for_a_flag(variable: str) -> bool:
    """The hub token is no setting of the server: it is the user's login, which many tools read."""
    if variable == "HF_TOKEN":
        return False
    # Older builds spell their log settings without the ARG.
    return variable.startswith(("LLAMA_ARG_", "LLAMA_LOG_")) or variable in flags.BY_VARIABLE


def _config_folders(environ: Mapping[str, str]) -> dict[str, str]:
    """Each by the variable that moves it, which is empty where none does."""
    if sys.platform == "win32":
        return {name: environ[name] for name in ("PROGRAMDATA", "APPDATA") if name in environ}
    users = environ.get("XDG_CONFIG_HOME") or f"{environ.get('HOME', '')}/.config"
    return {"": _SYSTEM_FOLDER, "XDG_CONFIG_HOME": users}


def _has_global_keys(text: str) -> bool:
    """Only keys above the first section, or under [*] or [default], apply by themselves."""
    parts = ["*", *re.split(r"(?m)^\[([^\]\n]*)\]", text)]
    shared = (
        body for name, body in zip(parts[::2], parts[1::2], strict=True) if name in ("*", "default")
    )
    return any(re.search(r"(?m)^(?!version\b)[\w-]+ *=", body) for body in shared)


def _active_configs(environ: Mapping[str, str]) -> dict[str, Path]:
    found = {}
    for variable, folder in _config_folders(environ).items():
        path = Path(folder, "llama.cpp", "config.ini")
        with suppress(InputError):
            if _has_global_keys(read_text(path)):
                found[variable] = path
    return found


def ambient_settings(environ: Mapping[str, str]) -> Iterator[str]:
    if variables := sorted(name for name in environ if stands_for_a_flag(name)):
        yield f"The environment ({', '.join(variables)})"
    yield from map(str, _active_configs(environ).values())


def without_config_files(environ: Mapping[str, str]) -> dict[str, str]:
    """An environment in which llama.cpp finds no config.ini, but for the one in /etc.

    Drivers keep their settings in the same folders, so only one that holds such a file is hidden.
    """
    return {**environ, **{name: os.devnull for name in _active_configs(environ) if name}}
