#!/usr/bin/env python3
"""Builds a bundle that needs no Python, for the system that it runs on, into dist/."""

import argparse
import platform
import re
import shutil
import sys
import tarfile
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import launch

HERE = Path(__file__).resolve().parent
WORK = launch.ROOT / "build" / "bundle"
BACKEND = "portable"
SYSTEM = {"win32": "windows", "darwin": "macos"}.get(sys.platform, sys.platform)
_LIBRARY = re.compile(r"(?:lib)?(llama|mtmd|ggml.*?)(?:\.\d+)*\.(?:so|dylib|dll)(?:\.\d+)*")
_LINKED = ("ggml", "ggml-base")
# Common versions of GCC make AMX code that crashes. Without it, such a CPU takes the AVX-512 code.
_WITH_AMX = "ggml-cpu-sapphirerapids"


def engine_libraries(members: Iterable[str]) -> list[str]:
    """One copy of each library in the engine's wheel, under the name that it is asked for by.

    A wheel can't hold links, so it has libggml.so, libggml.so.1 and libggml.so.1.0.0 in full, in
    two folders. The linker asks for the middle name; Python and the plug-in search for the first.
    """
    copies: dict[str, dict[str, str]] = {}
    for member in sorted(members):  # llama_cpp/lib comes last and wins: its copies find each other
        name = PurePosixPath(member).name
        if (match := _LIBRARY.fullmatch(name)) and match[1] != _WITH_AMX:
            copies.setdefault(match[1], {})[name] = member
    chosen = []
    for library, by_name in copies.items():
        names = sorted(by_name, key=len)
        chosen.append(by_name[names[:2][-1] if library in _LINKED else names[0]])
    return chosen


def unpack_engine(wheel: Path, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with zipfile.ZipFile(wheel) as archive:
        for member in engine_libraries(archive.namelist()):
            library = folder / PurePosixPath(member).name
            library.write_bytes(archive.read(member))
            library.chmod(0o755)


def install(venv: Path) -> Path:
    """A venv of the bundle's own, so that no test tool or native engine gets into it."""
    if not launch.program("pip", venv).exists():
        launch.make_venv(venv, clear=True)
    wheel = launch.engine_wheel(BACKEND, venv)
    failure = "Layerdeck didn't install"
    launch.pip(failure, "install", "--force-reinstall", "--no-deps", wheel, venv=venv)
    launch.pip(failure, "install", f"{launch.ROOT}[bundle]", venv=venv)
    return wheel


def freeze(venv: Path) -> Path:
    frozen = WORK / "frozen"
    shutil.rmtree(frozen, ignore_errors=True)
    launch.require(
        "PyInstaller failed",
        [
            *(launch.program("pyinstaller", venv), "--noconfirm", "--clean", "--log-level=WARN"),
            *("--workpath", WORK, "--distpath", frozen, HERE / "layerdeck.spec"),
        ],
    )
    return frozen / ("Layerdeck.app" if SYSTEM == "macos" else "layerdeck")


def _without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def pack(folder: Path, name: str) -> Path:
    base = launch.ROOT / "dist" / name
    base.parent.mkdir(exist_ok=True)
    if SYSTEM == "windows":
        return Path(shutil.make_archive(str(base), "zip", folder.parent, folder.name))
    path = base.with_name(f"{name}.tar.gz")  # unlike a zip, it keeps links and modes
    with tarfile.open(path, "w:gz", compresslevel=6) as archive:
        archive.add(folder, folder.name, filter=_without_owner)
    return path


def version() -> str:
    source = (launch.ROOT / "core" / "layerdeck" / "base" / "version.py").read_text(
        encoding="utf-8"
    )
    return str(re.findall(r'VERSION = "(.+)"', source)[0])


def build() -> Path:
    launch.prepare_system(BACKEND, needs_qt=True)  # Qt's helper libraries are copied from here
    venv = WORK / "venv"
    unpack_engine(install(venv), WORK / "engine")
    launch.say("Freezing")
    folder = freeze(venv)
    if SYSTEM != "macos":  # an app is sealed by its signature, and has the notices inside
        shutil.copytree(WORK / "beside", folder, dirs_exist_ok=True)
    launch.require("The bundle doesn't work", [sys.executable, HERE / "try_install.py", folder])
    return pack(folder, f"layerdeck-{version()}-{SYSTEM}-{platform.machine().lower()}")


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    try:
        print(build())
    except (launch.SetupError, OSError) as error:
        launch.say(str(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
