"""The launcher's decisions, with the commands that it would run written down instead."""

import importlib.util
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "packaging" / "launch.py"


def load_launcher():
    spec = importlib.util.spec_from_file_location("launch", SCRIPT)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def launch(tmp_path, monkeypatch):
    module = load_launcher()
    module.VENV, module.STATE = tmp_path / ".venv", tmp_path / ".venv" / "state.json"
    module.user_cache = lambda: tmp_path / "cache"
    module.commands = []
    monkeypatch.delenv("CMAKE_ARGS", raising=False)

    def write_down(command, env=None):
        words = list(map(str, command))
        module.commands.append(f"{' '.join(words)} {(env or {}).get('CMAKE_ARGS', '')}".strip())
        if "venv" in words:
            module.program("pip").parent.mkdir(parents=True, exist_ok=True)
            module.program("pip").touch()
            module.program("python").touch()
        for flag in {"--wheel-dir", "--dest"}.intersection(words):
            folder = Path(words[words.index(flag) + 1])
            wheel = folder / f"llama_cpp_python-{module.pinned_engine()}-py3-none-any.whl"
            zipfile.ZipFile(wheel, "w").close()
        return True

    module.succeeds = write_down
    return module


@pytest.fixture
def prepare(launch, tmp_path):
    shutil.copy(launch.ROOT / "pyproject.toml", tmp_path)
    launch.ROOT = tmp_path
    launch.prepare_system = lambda *_, **__: None
    launch.has_compiler = lambda: True
    launch.try_engine = lambda: launch.commands.append("try the engine")

    def run(backend=None, command="gui"):
        launch.commands.clear()
        launch.prepare(backend, command)
        return "\n".join(launch.commands)

    return run


@pytest.fixture
def bare_debian(launch, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("system packages are installed on Linux only")
    monkeypatch.setattr(shutil, "which", lambda name: name if name == "apt-get" else None)
    launch.FONT_FOLDERS = ()


def test_help_needs_the_standard_library_alone():
    command = [sys.executable, "-I", "-S", SCRIPT, "--help"]
    assert "cpu,cuda,vulkan,metal,rocm,portable" in subprocess.check_output(command, text=True)


@pytest.mark.parametrize(
    ("line", "parsed"),
    [
        ("", (None, "gui", [])),
        ("--prebuilt cli doctor", ("prebuilt", "cli", ["doctor"])),
        ("model.gguf --backend cuda", ("cuda", "gui", ["model.gguf"])),
        ("--backend=rocm test -k fit -h", ("rocm", "test", ["-k", "fit", "-h"])),
        ("cli plan m -- --backend x", (None, "cli", ["plan", "m", "--", "--backend", "x"])),
    ],
)
def test_other_arguments_are_passed_on(launch, line, parsed):
    assert launch.parse(line.split()) == parsed


def test_an_old_python_is_named(launch, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, 10, 4))
        status = launch.main([])
    assert status == 2
    assert "3.11 or newer is needed, and this is 3.10" in capsys.readouterr().err


def test_each_back_end_is_built_once_and_the_last_is_remembered(prepare, capsys):
    first = prepare("cuda")
    assert "--no-cache-dir" in first
    assert "-DGGML_RPC=ON -DGGML_CUDA=ON" in first
    assert "takes minutes" in capsys.readouterr().err
    assert prepare() == ""
    assert "-DGGML_RPC=ON -DGGML_VULKAN=ON" in prepare("vulkan")
    back = prepare("cuda")
    assert "--force-reinstall" in back
    assert "--wheel-dir" not in back


def test_the_compile_makes_the_programs_too_and_replaces_a_wheel_without_them(launch, prepare):
    launch.PROGRAMS, programs = "", launch.PROGRAMS
    assert "--wheel-dir" in prepare("cpu")
    launch.PROGRAMS = programs
    again = prepare("cpu")
    assert "--wheel-dir" in again and "-DLLAMA_BUILD_SERVER=ON" in again
    assert prepare("cpu") == ""


def test_installs_follow_pyproject_and_the_need_for_test_tools(prepare, tmp_path):
    assert "[dev]" not in prepare()
    assert "[dev]" in prepare(command="test")
    assert prepare() == prepare(command="test") == ""
    with (tmp_path / "pyproject.toml").open("a") as pyproject:
        pyproject.write("# changed\n")
    assert "--editable" in prepare()


def test_a_failed_build_is_an_error_and_is_not_cached(launch):
    launch.succeeds = lambda *_: False
    with pytest.raises(launch.SetupError, match="didn't build"):
        launch.engine_wheel("cpu")
    assert list(launch.wheel_folder("cpu").iterdir()) == []


def test_missing_packages_are_installed_where_that_is_allowed(launch, bare_debian):
    launch.as_root = lambda: ["sudo", "-n"]
    launch.prepare_system("cpu", needs_qt=True)
    update, install = launch.commands
    assert update == "sudo -n apt-get update"
    assert {"install", "build-essential", "fonts-dejavu-core"} <= set(install.split())


def test_otherwise_the_command_is_named(launch, bare_debian):
    launch.as_root = lambda: None
    with pytest.raises(launch.SetupError, match=r"sudo apt-get install -y .*build-essential"):
        launch.prepare_system("cpu", needs_qt=True)
    assert launch.commands == []


def test_without_a_compiler_the_engine_is_downloaded_but_the_tests_compile(launch, prepare):
    launch.has_compiler = lambda: False
    first = prepare()
    assert "download --no-deps --no-cache-dir --only-binary" in first and "--wheel-dir" not in first
    assert prepare() == ""
    for_tests = prepare(command="test")
    assert "--wheel-dir" in for_tests and "--extra-index-url" not in for_tests


def test_a_steps_output_goes_to_the_log_and_its_end_shows_on_failure(tmp_path, capfd):
    launch = load_launcher()
    launch.user_cache = lambda: tmp_path
    script = "print(*range(100), sep=chr(10)); raise SystemExit(1)"
    with pytest.raises(launch.SetupError, match=r"setup\.log"):
        launch.require("It failed", [sys.executable, "-c", script])
    out, err = capfd.readouterr()
    assert (out, err.split()[0], err.split()[-1]) == ("", "85", "99")
    assert "\n0\n1\n" in launch.log_path().read_text()


def test_a_ready_made_engine_is_tried_until_it_has_worked_once(launch, prepare):
    works = launch.try_engine

    def fail():
        raise launch.SetupError("It was built for another CPU.")

    launch.try_engine = fail
    with pytest.raises(launch.SetupError):
        prepare("prebuilt")
    launch.try_engine = works
    assert prepare() == "try the engine"
    assert prepare() == ""


def test_the_trial_runs_the_real_engine(launch):
    launch.program = lambda _name: Path(sys.executable)
    launch.try_engine()
    launch.program = lambda _name: Path(shutil.which("false"))
    with pytest.raises(launch.SetupError):
        launch.try_engine()


def test_a_damaged_wheel_is_not_kept(launch, prepare, monkeypatch):
    with monkeypatch.context() as damaged:
        damaged.setattr(zipfile.ZipFile, "testzip", lambda _self: "llama.dll")
        with pytest.raises(launch.SetupError, match="arrived damaged"):
            prepare("prebuilt")
    assert not list(launch.wheel_folder("prebuilt").glob("*.whl"))
    assert "download" in prepare("prebuilt")
    launch.cached_wheel("prebuilt").write_bytes(b"cut off")
    assert launch.cached_wheel("prebuilt") is None


def test_a_system_without_a_wheel_is_told_its_way(launch, prepare, monkeypatch):
    monkeypatch.delenv("LAYERDECK_WHEEL_INDEX", raising=False)
    monkeypatch.setattr(launch.sysconfig, "get_platform", lambda: "win-arm64")
    with pytest.raises(launch.SetupError, match="Install Python for x64"):
        prepare("prebuilt")
