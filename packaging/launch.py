#!/usr/bin/env python3
"""Sets Layerdeck up in .venv and starts it. Needs Python and its standard library alone."""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
STATE = VENV / "layerdeck-launcher.json"
OLDEST_PYTHON = (3, 11)
ENGINE = "llama-cpp-python"
# Each back end's CMake flags, and the program that shows its toolkit is there.
BACKENDS = {
    "cpu": ("-DGGML_METAL=OFF", ""),
    "cuda": ("-DGGML_CUDA=ON", "nvcc"),
    "vulkan": ("-DGGML_VULKAN=ON", "glslc"),
    "metal": ("-DGGML_METAL=ON", "xcrun"),
    "rocm": ("-DGGML_HIP=ON", "hipcc"),
    # One plug-in for each CPU generation, of which the engine picks the best at its start.
    # LLAVA_BUILD adds libmtmd, which sizes projectors. Other engines get it with their programs.
    "portable": (
        "-DGGML_NATIVE=OFF -DGGML_BACKEND_DL=ON -DGGML_CPU_ALL_VARIANTS=ON -DLLAVA_BUILD=ON",
        "",
    ),
}
# llama-server and llama-fit-params come from the same compile, and go beside the libraries that
# they load. The server's web page and HTTPS would need downloads and OpenSSL, so they stay out.
PROGRAMS = (
    "-DLLAMA_BUILD_TOOLS=ON -DLLAMA_BUILD_SERVER=ON -DLLAMA_TOOLS_INSTALL=ON -DLLAVA_BUILD=OFF "
    "-DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF "
    "-DCMAKE_INSTALL_BINDIR=llama_cpp/lib -DCMAKE_INSTALL_LIBDIR=llama_cpp/lib "
    f"-DCMAKE_INSTALL_RPATH={'@loader_path' if sys.platform == 'darwin' else '$ORIGIN'}"
)
# Packages, spelled for apt-get, dnf, pacman and zypper.
COMPILER = ("build-essential", "gcc-c++", "base-devel", "gcc-c++")
FONTS = ("fonts-dejavu-core", "dejavu-sans-fonts", "ttf-dejavu", "dejavu-fonts")
VENV_MODULE = (f"python3.{sys.version_info.minor}-venv", "python3", "python", "python3")
FONT_FOLDERS = ("/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts")
_COMMANDS = """\
commands:
  [SOURCE]     open the app, on a model or a plan if one is given
  cli ARGS     run the layerdeck command
  test [ARGS]  run the tests; ARGS go to pytest
"""


class SetupError(Exception):
    """A failure whose message tells the user what to do."""


def say(text: str) -> None:
    print(f"layerdeck: {text}", file=sys.stderr, flush=True)


def succeeds(command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> bool:
    """Set-up writes to standard error, so that `cli ... --json` prints the JSON alone."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=2, env=env, check=False)
    except OSError:
        return False
    return done.returncode == 0


def require(
    failure: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
) -> None:
    if not succeeds(command, env):
        raise SetupError(f"{failure}; the cause is above.")


def program(name: str, venv: Path | None = None) -> Path:
    venv = venv or VENV
    return venv / "Scripts" / f"{name}.exe" if sys.platform == "win32" else venv / "bin" / name


def pip(
    failure: str,
    *arguments: str | Path,
    env: Mapping[str, str] | None = None,
    venv: Path | None = None,
) -> None:
    python = program("python", venv)
    require(failure, [python, "-m", "pip", "--disable-pip-version-check", *arguments], env)


def user_cache() -> Path:
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local")
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Caches"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def pinned_engine() -> str:
    pyproject = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    return str(re.findall(rf'"{ENGINE}==([^"]+)"', pyproject)[0])


def wheel_folder(backend: str) -> Path:
    return user_cache() / "layerdeck" / "wheels" / backend


def cmake_flags(backend: str) -> str:
    flags = f"-DGGML_RPC=ON {BACKENDS[backend][0]}"
    # The portable engine is for the bundle, which holds libraries only.
    return flags if backend == "portable" else f"{flags} {PROGRAMS}"


def flags_record(backend: str) -> Path:
    """Says how the cached wheel was built, since a wheel's name doesn't."""
    return wheel_folder(backend) / "cmake-flags.txt"


def cached_wheel(backend: str) -> Path | None:
    record = flags_record(backend)
    if not record.is_file() or record.read_text(encoding="utf-8") != cmake_flags(backend):
        return None
    return next(wheel_folder(backend).glob(f"llama_cpp_python-{pinned_engine()}-*.whl"), None)


def build_environment(backend: str) -> dict[str, str]:
    flags = (os.environ.get("CMAKE_ARGS", ""), cmake_flags(backend))
    jobs = {"CMAKE_BUILD_PARALLEL_LEVEL": str(os.cpu_count() or 1)}
    return {**jobs, **os.environ, "CMAKE_ARGS": " ".join(flags).strip()}


def engine_wheel(backend: str, venv: Path | None = None) -> Path:
    if wheel := cached_wheel(backend):
        return wheel
    folder, toolkit = wheel_folder(backend), BACKENDS[backend][1]
    say(f"Building the engine for {backend}, with RPC. This takes minutes, and happens once.")
    failure = "The engine didn't build"
    if toolkit and not shutil.which(toolkit):
        failure += f" ({backend} needs its toolkit, and {toolkit} is not on the PATH)"
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        # pip's own cache ignores CMAKE_ARGS, and would serve a wheel built with other flags.
        pip(
            failure,
            *("wheel", "--no-deps", "--no-cache-dir", "--no-binary", ENGINE),
            *("--wheel-dir", scratch, f"{ENGINE}=={pinned_engine()}"),
            env=build_environment(backend),
            venv=venv,
        )
        built = next(Path(scratch).glob("*.whl"))
        for outdated in folder.glob("*.whl"):
            outdated.unlink()
        wheel = built.replace(folder / built.name)  # whole or not at all
    flags_record(backend).write_text(cmake_flags(backend), encoding="utf-8")
    return wheel


def has_compiler() -> bool:
    return any(shutil.which(name) for name in (os.environ.get("CXX", ""), "c++", "g++", "clang++"))


def has_fonts() -> bool:
    return any(any(Path(folder).expanduser().rglob("*.[ot]t[fc]")) for folder in FONT_FOLDERS)


def as_root() -> list[str] | None:
    """What goes before a command to run it as root; None if that would need a password."""
    if sys.platform != "win32" and os.geteuid() == 0:
        return []
    if shutil.which("sudo"):
        asked = subprocess.run(["sudo", "-n", "true"], capture_output=True, check=False)
        return ["sudo", "-n"] if asked.returncode == 0 else None
    return None


def install_system_packages(command: list[str]) -> bool:
    prefix = as_root()
    if prefix is None or not command:
        return False
    say(f"Installing system packages: {' '.join(command)}")
    env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    if command[0] == "apt-get":
        succeeds([*prefix, "apt-get", "update"], env)  # one broken source needn't stop the install
    return succeeds([*prefix, *command], env)


def prepare_system(backend: str, needs_qt: bool) -> None:
    builds = not cached_wheel(backend)
    if sys.platform == "darwin" and builds and not succeeds(["xcode-select", "--print-path"]):
        raise SetupError("The engine needs a C++ compiler. Run: xcode-select --install")
    if sys.platform != "linux":
        return
    system = runpy.run_path(str(ROOT / "core" / "layerdeck" / "base" / "system_libraries.py"))
    essential = {}
    if builds and not has_compiler():
        essential["a C++ compiler"] = COMPILER
    if not program("pip").exists() and not (find_spec("venv") and find_spec("ensurepip")):
        essential["Python's venv module"] = VENV_MODULE
    tools = essential | ({"fonts": FONTS} if needs_qt and not has_fonts() else {})
    libraries = system["missing_libraries"]() if needs_qt else []
    if not (tools or libraries):
        return
    command = system["install_command"](libraries, tuple(tools.values()))
    if install_system_packages(command):
        return
    update = "sudo apt-get update && " if command[:1] == ["apt-get"] else ""
    remedy = f"Run: {update}sudo {' '.join(command)}" if command else "Install their packages."
    advice = f"This system lacks {', '.join([*tools, *libraries])}. {remedy}"
    if essential:
        raise SetupError(advice)
    say(advice)  # Wayland and the tests do without some of them, so Qt has the last word


def read_state() -> dict[str, str]:
    try:
        state = json.loads(STATE.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return {}
    return state if isinstance(state, dict) else {}


def make_venv(venv: Path, clear: bool) -> None:
    say(f"Making {venv}")
    options = ["--clear"] if clear else []
    require(f"{venv} couldn't be made", [sys.executable, "-m", "venv", *options, venv])


def prepare(backend: str | None, command: str) -> None:
    """Do only the steps whose inputs have changed since the last start."""
    state = read_state()
    backend = backend or state.get("backend") or ("metal" if sys.platform == "darwin" else "cpu")
    prepare_system(backend, needs_qt=command != "cli")
    # A venv holds absolute paths, to itself and to the Python that made it.
    moved = bool(state) and (state.get("root") != str(ROOT) or not program("python").exists())
    if moved or not program("pip").exists():
        make_venv(VENV, clear=moved)
        state = {}
    engine = {
        "root": str(ROOT),
        "backend": backend,
        "engine": pinned_engine(),
        "flags": cmake_flags(backend),
    }
    if not engine.items() <= state.items():
        wheel = engine_wheel(backend)
        pip("The engine didn't install", "install", "--force-reinstall", "--no-deps", wheel)
        state |= engine
        STATE.write_text(json.dumps(state), encoding="utf-8")
    project = {
        "pyproject": hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest(),
        "extras": "[dev]" if command == "test" else state.get("extras", ""),
    }
    if not project.items() <= state.items():
        say("Installing Layerdeck and its libraries")
        pip("Layerdeck didn't install", "install", "--editable", f"{ROOT}{project['extras']}")
        STATE.write_text(json.dumps(state | project), encoding="utf-8")


def parse(arguments: Sequence[str]) -> tuple[str | None, str, list[str]]:
    """The back end, the command and that command's own arguments."""
    parser = argparse.ArgumentParser(
        usage="%(prog)s [--backend NAME] [SOURCE | cli ARGS | test [ARGS]]",
        description=__doc__,
        epilog=_COMMANDS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,  # after cli or test, --help is theirs
        allow_abbrev=False,
    )
    parser.add_argument("--backend", choices=BACKENDS, help="the engine's back end; remembered")
    words = list(arguments)
    cut = words.index("--") if "--" in words else len(words)
    options, rest = parser.parse_known_args(words[:cut])
    rest += words[cut:]
    if rest[:1] in (["-h"], ["--help"]):
        parser.print_help()
        parser.exit()
    command = rest.pop(0) if rest[:1] in (["cli"], ["test"]) else "gui"
    return options.backend, command, rest


def start(command: str, arguments: list[str]) -> int:
    if command == "test":
        os.chdir(ROOT)
    name = {"gui": "layerdeck-gui", "cli": "layerdeck", "test": "pytest"}[command]
    line = [str(program(name)), *arguments]
    if sys.platform != "win32":
        os.execv(line[0], line)  # so that signals reach the program itself
    return subprocess.call(line)


def main(arguments: Sequence[str]) -> int:
    if sys.version_info < OLDEST_PYTHON:
        needed, found = (".".join(map(str, v[:2])) for v in (OLDEST_PYTHON, sys.version_info))
        say(f"Python {needed} or newer is needed, and this is {found}.")
        return 2
    backend, command, rest = parse(arguments)
    try:
        prepare(backend, command)
        return start(command, rest)
    except (SetupError, OSError) as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
