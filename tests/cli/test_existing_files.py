"""Commands whose output goes onto a file that is there already."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from layerdeck.cli import execute
from layerdeck.formats.targets import compose, llama_swap, preset, yaml_text
from layerdeck.formats.targets.registry import FORMATS

MACHINE = ["--device", "CUDA0=12GiB", "--device", "CPU=64GiB"]
SOURCE = ["sample:gpt-oss-20b", *MACHINE]
ENTRY = "gpt-oss-20b-MXFP4"
READERS = {"llama-swap": llama_swap.read, "preset": preset.read, "compose": compose.read}


@pytest.fixture
def copy_of(tmp_path):
    return lambda name: Path(shutil.copy(Path(__file__).with_name("data") / name, tmp_path))


def export(target, file, *more, source=SOURCE):
    return execute(["export", *source, "--to", target, "-o", str(file), *more])


def entries(target, file):
    return {found.title: found.flags for found in READERS[target](file.read_text("utf-8"))}


@pytest.mark.parametrize(
    "command",
    [
        *([name, "--save"] for name in ("plan", "fit", "bench")),
        *(["export", "--to", target, "-o"] for target in FORMATS),
    ],
    ids=" ".join,
)
def test_no_command_replaces_its_model(command, tiny_path, tmp_path, capsys):
    model = Path(shutil.copy(tiny_path, tmp_path / "blob"))
    os.link(model, named := tmp_path / "plan.toml")
    assert execute([command[0], str(model), *command[1:], str(named)]) == 2
    assert "is a GGUF file" in capsys.readouterr().err
    assert model.read_bytes() == named.read_bytes() == tiny_path.read_bytes()


@pytest.mark.parametrize(
    "command", [["plan", "--save"], ["fit", "--save"], ["export", "--to", "bash", "-o"]]
)
def test_a_file_of_the_users_is_backed_up_once_and_they_are_told(command, tmp_path, capsys):
    (file := tmp_path / "notes.toml").write_text("# years of notes\n")
    for context in ("4096", "8192"):
        assert execute([command[0], *SOURCE, *command[1:], str(file), "--", "-c", context]) == 0
    assert "".join(capsys.readouterr()).count("notes.toml.bak") == 1
    assert [backup.read_text() for backup in tmp_path.glob("*.bak*")] == ["# years of notes\n"]


def test_other_services_stay(copy_of):
    file = copy_of("compose-existing.yaml")
    before = file.read_bytes()
    assert export("compose", file) == 0
    assert file.read_bytes().startswith(before.rstrip())
    assert list(yaml_text.load(file.read_text())["services"]) == ["db", "webui", ENTRY.lower()]


@pytest.mark.parametrize("name", ["swap-existing.yaml", "swap-crlf.yaml"])
def test_an_entry_keeps_what_the_plan_does_not_set_and_the_others_their_bytes(copy_of, name):
    file = copy_of(name)
    before = file.read_bytes()
    assert export("llama-swap", file, "--", "-c", "4096") == 0
    after = file.read_bytes()
    assert after.startswith(before[: before.index(b"    cmd", before.index(b"[oss]"))])
    assert after.endswith(before[before.index(b"  zed:") :])
    assert after.count(b"\r\n") == (after.count(b"\n") if "crlf" in name else 0)
    command = yaml_text.load(after.decode())["models"][ENTRY]["cmd"]
    assert command.startswith("${srv}")
    assert "--api-key SECRET --temp 1.0 --chat-template-file /x.jinja" in command
    assert entries("llama-swap", file)[ENTRY].settings["context"] == 4096


def test_an_imported_entry_is_fitted_and_updated_in_place(copy_of, tmp_path):
    file, plan = copy_of("swap-roundtrip.yaml"), str(tmp_path / "fitted.toml")
    small_card = ["--device", "CUDA0=8GiB", "--device", "CPU=64GiB"]
    fit = ["fit", "sample:gpt-oss-20b", *small_card, "--from", str(file), "--save", plan]
    assert execute(fit) == 0
    assert export("llama-swap", file, source=[plan]) == 0

    models = yaml_text.load(file.read_text())["models"]
    assert list(models) == ["oss"]
    assert models["oss"]["cmd"].startswith("/opt/llama/llama-server --port ${PORT} ")
    updated = entries("llama-swap", file)["oss"]
    assert updated.model == "/srv/gguf/gpt-oss-20b-MXFP4.gguf"
    assert updated.settings.items() >= {"context": 8192, "api_key": "SECRET"}.items()
    assert updated.settings["load_mode"] == "none"

    fresh_file = tmp_path / "fresh.yaml"
    assert export("llama-swap", fresh_file, source=[plan]) == 0
    [fresh] = entries("llama-swap", fresh_file).values()
    assert fresh.overrides
    assert (updated.placement, updated.overrides) == (fresh.placement, fresh.overrides)


def test_a_preset_in_a_code_page_keeps_its_bytes(copy_of):
    file = copy_of("preset-cp1251.ini")
    before = file.read_bytes()
    assert export("preset", file) == 0
    assert file.read_bytes().startswith(before)
    assert f"[{ENTRY}]".encode() in file.read_bytes()


@pytest.mark.parametrize("target", READERS)
def test_a_second_plan_for_a_model_gets_its_own_entry(target, tmp_path):
    file, plan = tmp_path / "config", str(tmp_path / "long.toml")
    assert execute(["plan", *SOURCE, "--save", plan, "--", "-c", "4096"]) == 0
    assert export(target, file, "--", "-c", "1024") == 0
    assert export(target, file, "--", "-c", "2048", "--alias", "quick") == 0
    assert export(target, file, source=[plan]) == 0
    assert export(target, file, "--name", "longer", "--", "-c", "8192", source=[plan]) == 0
    found = {
        name.lower(): flags.settings["context"] for name, flags in entries(target, file).items()
    }
    assert found == {ENTRY.lower(): 1024, "quick": 2048, "long": 4096, "longer": 8192}


def test_simultaneous_merges_lose_nothing(tmp_path):
    """Each process reaches the file by a hard link in a folder of its own, or by one path."""
    script = (
        "import sys; from pathlib import Path; from dataclasses import replace\n"
        "from layerdeck.formats.llamacpp.dialect import CURRENT\n"
        "from layerdeck.formats.targets.registry import save_export\n"
        "from layerdeck.library.sources import open_plan\n"
        "plan = open_plan(Path(sys.argv[1]))[0]\n"
        "print(flush=True); input()\n"
        "for n in range(5):\n"
        "    for file in sys.argv[3:]:\n"
        "        save_export(replace(plan, name=f'{sys.argv[2]}{n}'), 'preset', CURRENT, "
        "Path(file))"
    )
    plan, plain, linked = (tmp_path / name for name in ("plan.toml", "plain.ini", "linked.ini"))
    assert execute(["plan", *SOURCE, "--save", str(plan)]) == 0
    linked.touch()
    children = []
    for name in "abc":
        (tmp_path / name).mkdir()
        os.link(linked, own := tmp_path / name / "own.ini")
        files = [plain] if sys.platform == "win32" else [plain, own]
        command = [sys.executable, "-c", script, plan, name, *files]
        children.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    for child in children:
        child.stdout.readline()
    for child in children:
        os.write(child.stdin.fileno(), b"\n")
    for child in children:
        child.communicate()
    assert [child.returncode for child in children] == [0, 0, 0]
    for file in files:
        assert set(entries("preset", file)) == {f"{name}{n}" for name in "abc" for n in range(5)}
