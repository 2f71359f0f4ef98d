"""The user's own llama.cpp programs: which flags they take and which devices they drive."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from layerdeck.base.errors import InputError, os_reason
from layerdeck.base.json_store import preferences
from layerdeck.base.units import MIB
from layerdeck.engine.messages import FoundDevice
from layerdeck.engine.process.children import child_environment, describe_exit, no_console
from layerdeck.formats.llamacpp.dialect import Dialect, dialect_from_help

SERVER = "llama-server"
_PATIENCE_SECONDS = 60
_DEVICE_LINE = re.compile(r"(?m)^ +(\S+): (.*) \(([0-9]+) MiB, ([0-9]+) MiB free\)\s*$")


def locate(program: str) -> str:
    """A program by its path, its name on PATH, or the folder that holds a llama-server."""
    path = Path(os.path.expanduser(program))  # noqa: PTH111
    name = str(path.absolute() / SERVER if path.is_dir() else path)
    # Before Python 3.12, Windows's which() takes no Path, and adds no .exe to a name with a folder.
    found = shutil.which(name) or shutil.which(f"{name}.exe")
    if found is None:
        what = f"holds no {SERVER}" if path.is_dir() else "is not a program that can be run"
        raise InputError(f"{program} {what}.")
    return str(Path(found).absolute())


def _ask(program: str, flag: str, env: Mapping[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            [program, flag],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=child_environment(env),
            timeout=_PATIENCE_SECONDS,
            **no_console(),
        )
    except OSError as error:
        raise InputError(f"Can't run {program}: {os_reason(error)}.") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"{program} {flag} gave no answer in {_PATIENCE_SECONDS} s.") from None
    text = bytes(done.stdout).decode(errors="replace")
    if done.returncode and "usage" not in text:
        raise InputError(describe_exit(f"{program} {flag}", done.returncode, text.splitlines()))
    return text


@lru_cache(16)
def _dialect(program: str, _modified: float) -> Dialect:
    text = _ask(program, "--help")
    try:
        return dialect_from_help(text, program)
    except InputError as error:
        raise InputError(f"{program} can't be used: {error}.") from None


def read_dialect(program: str) -> Dialect:
    path = locate(program)
    return _dialect(path, Path(path).stat().st_mtime)


def list_devices(program: str, env: Mapping[str, str] | None = None) -> list[FoundDevice]:
    dialect = read_dialect(program)
    text = _ask(dialect.path, "--list-devices", env) if dialect.has("--list-devices") else ""
    return [
        FoundDevice(name, description, int(free) * MIB, int(total) * MIB)
        for name, description, total, free in _DEVICE_LINE.findall(text)
    ]


def reserves_all_logits(program: str | None) -> bool:
    return program is not None and read_dialect(program).reserves_all_logits


def known_servers() -> list[str]:
    """The builds that the user chose before, the latest first, and the one on PATH."""
    found = (*preferences.texts("servers"), shutil.which(SERVER))
    return list(dict.fromkeys(path for path in found if path and Path(path).is_file()))


def remember_server(program: str) -> str:
    """Check that it is a llama.cpp program, and keep it. Returns its full path."""
    path = read_dialect(program).path
    preferences.remember("servers", path, 20)
    return path
