"""Makes a Build of a path, and remembers the ones that the user chose."""

import os
import shutil
from functools import lru_cache
from pathlib import Path

from layerdeck.base.errors import InputError
from layerdeck.base.json_store import preferences
from layerdeck.base.units import MIB
from layerdeck.engine.build import BUILT_IN, Build
from layerdeck.engine.builds.installed import find_installed, installed
from layerdeck.engine.process.programs import read_dialect, read_version

SERVER = "llama-server"
_UNIFIED = "llama"  # all of llama.cpp in one program
_MOST_REMEMBERED = 20


def locate(program: str) -> str:
    """A program by its path, its name on PATH, its folder or the name of an installed release."""
    if release := find_installed(program):
        return str(release.server)
    # This stays text: a Path would drop the ./ that tells a file here from a name on PATH.
    name = os.path.expanduser(program)  # noqa: PTH111
    is_folder = Path(name).is_dir()
    names = (
        [str(Path(name).absolute() / one) for one in (SERVER, _UNIFIED)] if is_folder else [name]
    )
    # Before Python 3.12, Windows's which() adds no .exe to a name with a folder.
    found = next(filter(None, (shutil.which(n) or shutil.which(f"{n}.exe") for n in names)), None)
    if found is None:
        what = f"holds no {SERVER}" if is_folder else "is not a program that can be run"
        raise InputError(f"{program} {what}.")
    return str(Path(found).absolute())


@lru_cache(16)
def _read_build(path: str, _modified: float) -> Build:
    dialect = read_dialect(path)
    return Build(read_version(dialect), dialect)


def open_build(program: str | os.PathLike[str] | None) -> Build:
    """The build of a llama.cpp program, or without one the built-in engine."""
    if not program:
        return BUILT_IN
    path = locate(os.fspath(program))
    return _read_build(path, Path(path).stat().st_mtime)


def _unified_on_path() -> str | None:
    """Some Python packages install a small script of the same name, which is another program."""
    path = shutil.which(_UNIFIED)
    return path if path and Path(path).stat().st_size > MIB else None


def known_paths() -> list[str]:
    """Those that the user chose before, the latest first; the installed ones; the one on PATH."""
    releases = (str(release.server) for release in installed())
    found = (*preferences.texts("servers"), *releases, shutil.which(SERVER), _unified_on_path())
    return list(dict.fromkeys(path for path in found if path and Path(path).is_file()))


def remember(build: Build) -> None:
    if not build.is_built_in:
        preferences.remember("servers", build.path, _MOST_REMEMBERED)


def forget(path: str) -> None:
    preferences.forget("servers", path)
    if chosen_path() == path:
        preferences.set("server", BUILT_IN.path)


def name_of(path: str) -> str:
    """An installed release goes by its name, and any other build by its path."""
    release = find_installed(path)
    return release.name if release else path


def chosen_path() -> str:
    """The window's build when it was last open; empty for the built-in engine."""
    path: str = preferences.get("server", "")
    return path


def choose(build: Build) -> None:
    remember(build)
    preferences.set("server", build.path)
