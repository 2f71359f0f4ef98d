#!/usr/bin/env python3
"""Sets Layerdeck up in .venv and starts it. Needs Python and its standard library alone."""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import zipfile
import zlib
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
# This stands in a back end's place for the wheel that the engine's makers publish, which has
# neither RPC nor llama-server.
PREBUILT = "prebuilt"
WHEEL_INDEX = "https://abetlen.github.io/llama-cpp-python/whl/"
# llama-server and llama-fit-params come from the same compile, and go beside the libraries that
# they load. The server's web page and HTTPS would need downloads and OpenSSL, so they stay out.
PROGRAMS = (
    "-DLLAMA_BUILD_TOOLS=ON -DLLAMA_BUILD_SERVER=ON -DLLAMA_TOOLS_INSTALL=ON -DLLAVA_BUILD=OFF "
    "-DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF "
    "-DCMAKE_INSTALL_BINDIR=llama_cpp/lib -DCMAKE_INSTALL_LIBDIR=llama_cpp/lib "
    f"-DCMAKE_INSTALL_RPATH={'@loader_path' if sys.platform == 'darwin' else '$ORIGIN'}"
)
NO_AMX = "-DCMAKE_C_FLAGS=-mno-amx-int8 -DCMAKE_CXX_FLAGS=-mno-amx-int8"
# Packages, spelled for apt-get, dnf, pacman and zypper.
COMPILER = ("build-essential", "gcc-c++", "base-devel", "gcc-c++")
FONTS = ("fonts-dejavu-core", "dejavu-sans-fonts", "ttf-dejavu", "dejavu-fonts")
VENV_MODULE = (f"python3.{sys.version_info.minor}-venv", "python3", "python", "python3")
FONT_FOLDERS = ("/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts")
_LOG_LINES_SHOWN = 15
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


def log_path() -> Path:
    return user_cache() / "layerdeck" / "setup.log"


def _wait_showing_time(process: subprocess.Popen[bytes]) -> int:
    """On a terminal, a running clock shows that a silent step is still at work."""
    started = time.monotonic()
    while True:
        try:
            return process.wait(1)
        except subprocess.TimeoutExpired:
            if sys.stderr.isatty():
                minutes, seconds = divmod(int(time.monotonic() - started), 60)
                print(f"  {minutes}:{seconds:02}", end="\r", file=sys.stderr, flush=True)


def succeeds(command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> bool:
    """The output goes to the log, which also leaves `cli ... --json` with the JSON alone."""
    log_path().parent.mkdir(parents=True, exist_ok=True)
    with log_path().open("ab", buffering=0) as log:
        log.write(f"\n> {subprocess.list2cmdline(command)}\n".encode(errors="replace"))
        try:
            with subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env
            ) as process:
                return _wait_showing_time(process) == 0
        except OSError as error:
            log.write(f"{error}\n".encode(errors="replace"))
            return False


def require(
    failure: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
) -> None:
    if succeeds(command, env):
        return
    log = log_path()
    lines = log.read_text("utf-8", "replace").splitlines() if log.is_file() else []
    print(*lines[-_LOG_LINES_SHOWN:], sep="\n", file=sys.stderr)
    raise SetupError(f"{failure}. The last lines are above, and all of them are in {log}.")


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


def miscompiles_amx() -> bool:
    """GCC before 12.4, and 13 before 13.3, drops the set-up of AMX, and every run then crashes."""
    try:
        if "amx_int8" not in Path("/proc/cpuinfo").read_text(encoding="utf-8"):
            return False
        command = [os.environ.get("CXX") or "c++", "-dumpfullversion"]
        answer = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    except OSError:
        return False
    version = tuple(map(int, re.findall(r"[0-9]+", answer)))
    return (11,) <= version < (12, 4) or (13,) <= version < (13, 3)


def cmake_flags(backend: str) -> str:
    if backend == PREBUILT:
        return ""
    flags = f"-DGGML_RPC=ON {BACKENDS[backend][0]}"
    # The portable engine is for the bundle, which holds libraries only.
    if backend == "portable":
        return flags
    return f"{flags} {PROGRAMS} {NO_AMX}" if miscompiles_amx() else f"{flags} {PROGRAMS}"


def flags_record(backend: str) -> Path:
    """Says how the cached wheel was built, since a wheel's name doesn't."""
    return wheel_folder(backend) / "cmake-flags.txt"


def cached_wheel(backend: str) -> Path | None:
    record = flags_record(backend)
    if not record.is_file() or record.read_text(encoding="utf-8") != cmake_flags(backend):
        return None
    wheels = wheel_folder(backend).glob(f"llama_cpp_python-{pinned_engine()}-*.whl")
    return next(filter(_is_whole, wheels), None)


def build_environment(backend: str) -> dict[str, str]:
    flags = (os.environ.get("CMAKE_ARGS", ""), cmake_flags(backend))
    jobs = {"CMAKE_BUILD_PARALLEL_LEVEL": str(os.cpu_count() or 1)}
    return {**jobs, **os.environ, "CMAKE_ARGS": " ".join(flags).strip()}


def _compile(backend: str, folder: str, venv: Path | None) -> None:
    say(f"Building the engine for {backend}, with RPC. This takes minutes, and happens once.")
    failure, toolkit = "The engine didn't build", BACKENDS[backend][1]
    if toolkit and not shutil.which(toolkit):
        failure += f" ({backend} needs its toolkit, and {toolkit} is not on the PATH)"
    # pip's own cache ignores CMAKE_ARGS, and would serve a wheel built with other flags.
    pip(
        failure,
        *("wheel", "--no-deps", "--no-cache-dir", "--no-binary", ENGINE),
        *("--wheel-dir", folder, f"{ENGINE}=={pinned_engine()}"),
        env=build_environment(backend),
        venv=venv,
    )


def _without_wheel() -> str:
    """What to do on a system for which the engine's makers publish no wheel; or nothing."""
    target = sysconfig.get_platform()
    if target == "win-arm64":
        return "Install Python for x64, which Windows runs too, and start Layerdeck with that"
    if target == "win32":
        return "Install the 64-bit Python, and start Layerdeck with that"
    if sys.platform == "darwin" and platform.machine() != "arm64":
        return "Run xcode-select --install, and start with --backend cpu"
    if sys.platform == "linux" and platform.machine() not in ("x86_64", "aarch64"):
        return "Install a C++ compiler, and start with --backend cpu"
    return ""


def _is_whole(wheel: Path) -> bool:
    try:
        with zipfile.ZipFile(wheel) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        return False


def _download(folder: str, venv: Path | None) -> None:
    own_index = os.environ.get("LAYERDECK_WHEEL_INDEX")
    if not own_index and (remedy := _without_wheel()):
        raise SetupError(f"There is no ready-made engine for {sysconfig.get_platform()}. {remedy}.")
    # On a Mac both indexes have a wheel with Metal, so the second can stand in for the first.
    kinds = ("metal", "cpu") if sys.platform == "darwin" else ("cpu",)
    say("Downloading the ready-made engine")
    for index in [own_index] if own_index else [WHEEL_INDEX + kind for kind in kinds]:
        pip(
            f"No ready-made engine {pinned_engine()} could be had from {index}; check that you are "
            "online, or install a C++ compiler and start with --backend cpu",
            *("download", "--no-deps", "--no-cache-dir", "--only-binary", ENGINE),
            *("--extra-index-url", index, "--dest", folder, f"{ENGINE}=={pinned_engine()}"),
            venv=venv,
        )
        wheel = next(Path(folder).glob("*.whl"))
        if _is_whole(wheel):
            return
        wheel.unlink()
    raise SetupError(
        "The ready-made engine arrived damaged, and was not kept. Start again to download it anew, "
        "or install a C++ compiler and start with --backend cpu."
    )


def engine_wheel(backend: str, venv: Path | None = None) -> Path:
    if wheel := cached_wheel(backend):
        return wheel
    folder = wheel_folder(backend)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        if backend == PREBUILT:
            _download(scratch, venv)
        else:
            _compile(backend, scratch, venv)
        built = next(Path(scratch).glob("*.whl"))
        for outdated in folder.glob("*.whl"):
            outdated.unlink()
        wheel = built.replace(folder / built.name)  # whole or not at all
    flags_record(backend).write_text(cmake_flags(backend), encoding="utf-8")
    return wheel


def _has_visual_studio() -> bool:
    """Its compiler is on the PATH only in its own prompt, but CMake finds it anywhere."""
    programs = Path(os.environ.get("PROGRAMFILES(X86)", ""))
    finder = programs / "Microsoft Visual Studio" / "Installer" / "vswhere.exe"
    wanted = ["-products", "*", "-requires", "Microsoft.VisualStudio.Component.VC.Tools.x86.x64"]
    return finder.is_file() and bool(
        subprocess.run([finder, "-nologo", *wanted], capture_output=True, check=False).stdout
    )


def has_compiler() -> bool:
    if sys.platform == "darwin":  # Its c++ is always there, and only offers to install the tools.
        return succeeds(["xcode-select", "--print-path"])
    if sys.platform == "win32":
        return bool(shutil.which("cl")) or _has_visual_studio()
    return any(shutil.which(name) for name in (os.environ.get("CXX", ""), "c++", "g++", "clang++"))


def choose_backend(asked: str | None, remembered: str | None, command: str) -> str:
    """The tests need RPC and llama-server, so unless told otherwise they compile."""
    if asked:
        return asked
    if remembered and (remembered != PREBUILT or command != "test"):
        return remembered
    native = "metal" if sys.platform == "darwin" else "cpu"
    return native if command == "test" or cached_wheel(native) or has_compiler() else PREBUILT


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
    lacks_compiler = backend != PREBUILT and not has_compiler() and not cached_wheel(backend)
    if sys.platform != "linux":
        if lacks_compiler:
            on_mac = sys.platform == "darwin"
            remedy = "Run xcode-select --install" if on_mac else "Install Visual Studio's C++ tools"
            raise SetupError(f"The engine needs a C++ compiler. {remedy}, or add --prebuilt.")
        return
    system = runpy.run_path(str(ROOT / "core" / "layerdeck" / "base" / "system_libraries.py"))
    essential = {}
    if lacks_compiler:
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


def try_engine() -> None:
    """It was compiled on another computer, so only a run shows that it works on this one."""
    say("Trying the engine")
    command = [str(program("python")), "-m", "layerdeck.engine.trial"]
    tried = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if tried.returncode:
        raise SetupError(tried.stdout.strip() or tried.stderr.strip()[-1000:])


def prepare(backend: str | None, command: str) -> None:
    """Do only the steps whose inputs have changed since the last start."""
    state = read_state()
    backend = choose_backend(backend, state.get("backend"), command)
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
        state |= engine | {"tried": ""}
        STATE.write_text(json.dumps(state), encoding="utf-8")
    project = {
        "pyproject": hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest(),
        "extras": "[dev]" if command == "test" else state.get("extras", ""),
    }
    if not project.items() <= state.items():
        say(f"Installing Layerdeck and its libraries. The details go to {log_path()}.")
        pip("Layerdeck didn't install", "install", "--editable", f"{ROOT}{project['extras']}")
        state |= project
        STATE.write_text(json.dumps(state), encoding="utf-8")
    if backend == PREBUILT and state.get("tried") != pinned_engine():
        try_engine()
        STATE.write_text(json.dumps(state | {"tried": pinned_engine()}), encoding="utf-8")


def parse(arguments: Sequence[str]) -> tuple[str | None, str, list[str]]:
    """The back end, the command and that command's own arguments."""
    parser = argparse.ArgumentParser(
        usage="%(prog)s [--backend NAME | --prebuilt] [SOURCE | cli ARGS | test [ARGS]]",
        description=__doc__,
        epilog=_COMMANDS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,  # after cli or test, --help is theirs
        allow_abbrev=False,
    )
    engine = parser.add_mutually_exclusive_group()
    engine.add_argument("--backend", choices=BACKENDS, help="compile this back end; remembered")
    engine.add_argument(
        "--prebuilt",
        action="store_const",
        const=PREBUILT,
        dest="backend",
        help="download a ready-made engine, as happens where there is no compiler; remembered",
    )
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
