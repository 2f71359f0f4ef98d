import os
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from layerdeck.engine.process.children import free_port
from layerdeck.memory.sizer import Sizer
from layerdeck.model.shards import open_file
from support import releases
from support.tiny import write_tiny_model

os.environ["QT_QPA_PLATFORM"] = "offscreen"
_BUILT_WITH_THE_ENGINE = Path(find_spec("llama_cpp").origin).parent / "lib"
_MODEL_FOLDER_VARIABLES = (
    *("XDG_CACHE_HOME", "XDG_DATA_HOME", "LLAMA_CACHE"),
    *("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"),
)


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """No test reads or writes the user's own settings, or finds their models."""
    monkeypatch.setenv("LAYERDECK_HOME", str(tmp_path / "layerdeck-home"))
    for name in ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"):
        monkeypatch.setenv(name, str(tmp_path / "user-home"))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "user-home/.ollama/models"))
    # Nor does it reach GitHub, or take the port on which the user's own server listens.
    monkeypatch.setenv("LAYERDECK_RELEASES_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setattr("layerdeck.serve.serving.DEFAULT_PORT", free_port())
    for name in _MODEL_FOLDER_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    for name in [name for name in os.environ if name.startswith(("LLAMA_ARG_", "LLAMA_API_"))]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def sizer():
    with Sizer() as shared:
        yield shared


@pytest.fixture(scope="session")
def tiny_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny") / "tiny.gguf"
    write_tiny_model(path)
    return path


@pytest.fixture(scope="session")
def tiny(tiny_path):
    return open_file(tiny_path)


def _optional_path(variable):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to run this test")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def trained_path():
    """A trained MoE, such as granite-3.1-1b-a400m-instruct."""
    return _optional_path("LAYERDECK_TEST_MODEL")


@pytest.fixture(scope="session")
def programs():
    """The folder of the pinned engine's own programs, built with RPC."""
    folder = Path(os.environ.get("LAYERDECK_TEST_PROGRAMS") or _BUILT_WITH_THE_ENGINE)
    if not any(folder.glob("llama-server*")):
        pytest.fail(f"{folder} holds no llama-server; run the tests with packaging/launch.py")
    return folder


@pytest.fixture
def ready_made_engine(monkeypatch):
    """The built-in engine as a wheel brings it, without a llama-server."""
    monkeypatch.setattr("layerdeck.engine.build._compiled_server", lambda: "")


@pytest.fixture(scope="session")
def older_server(programs, tmp_path_factory):
    """A simulated older build: the pinned server, whose --help has --no-mmap for --load-mode."""
    if sys.platform == "win32":
        pytest.skip("needs a shell")
    real = shlex.quote(str(programs / "llama-server"))
    script = tmp_path_factory.mktemp("older") / "llama-server"
    script.write_text(
        f'#!/bin/sh\n[ "$1" = --help ] || exec {real} "$@"\n'
        f"{real} --help | sed 's/^-lm, *--load-mode MODE/--no-mmap/; s/--load-mode//'\n"
    )
    script.chmod(0o755)
    return script


@pytest.fixture(scope="session")
def vulkan_programs():
    """The folder of a llama.cpp build with Vulkan."""
    return _optional_path("LAYERDECK_TEST_VULKAN_PROGRAMS")


@pytest.fixture(scope="session")
def cardless_cuda():
    """The real CUDA back end, linked to a stand-in for the cards."""
    return _optional_path("LAYERDECK_TEST_CUDA")


@pytest.fixture(scope="session")
def old_programs():
    """The folder of a llama.cpp build from before --fit."""
    return _optional_path("LAYERDECK_TEST_OLD_PROGRAMS")


@pytest.fixture(scope="session")
def vision_folder():
    """A folder with a trained vision model and its projector, such as SmolVLM-256M-Instruct."""
    return _optional_path("LAYERDECK_TEST_VISION")


@pytest.fixture(scope="session")
def packed_programs(programs):
    if sys.platform == "win32":
        pytest.skip("the stand-in's archives are made for Linux and macOS")
    return releases.pack_programs(programs)


@pytest.fixture
def release_service(monkeypatch):
    with releases.serving(monkeypatch) as service:
        yield service
