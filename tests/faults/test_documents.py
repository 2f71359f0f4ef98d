"""Plans, profiles and configs as people edit them, and as earlier releases wrote them."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from layerdeck.base.errors import InputError
from layerdeck.base.files import data_dir
from layerdeck.base.json_store import preferences
from layerdeck.base.units import GIB, MIB
from layerdeck.formats.importing import read_import
from layerdeck.hardware.profiles import load_profile, save_profile
from layerdeck.library.local.places import user_folders
from layerdeck.library.sources import load_plan
from layerdeck.plan.file import save_plan
from layerdeck.speed.records import delete, results_for, store

# Users have files like these, so they are never edited or written again. The speeds are made up.
VERSION_1 = Path(__file__).parent / "data" / "version-1"
PLAN, PROFILE = VERSION_1 / "plan.toml", VERSION_1 / "profiles" / "Desk.toml"


@pytest.fixture
def installed():
    shutil.copytree(VERSION_1, data_dir())


def test_a_version_1_plan_opens_whole():
    plan = load_plan(PLAN)
    assert plan.model.source == "sample:gpt-oss-20b-MXFP4"
    assert (plan.devices, plan.shares, plan.cpu_experts) == (("CUDA0", "CUDA1"), (15, 8), 10)
    assert dict(plan.hand_pins) == {f"blk.{n}.attn_q.weight": "CUDA1" for n in (3, 4, 5)}
    assert dict(plan.fitted_pins) == {"blk.12.ffn_up_exps.weight": "CPU"}
    settings = plan.settings
    assert (settings.context, settings.micro_batch) == (32768, 1024)
    assert (settings.cache_k, settings.flash_attention) == ("q8_0", "on")
    assert (settings.temperature, dict(plan.env)) == (0.7, {"GGML_CUDA_NO_PINNED": "1"})
    assert plan.machine == load_profile(str(PROFILE))


def test_a_version_1_profile_opens_whole(installed):
    machine = load_profile("Desk")
    capacities = {device.name: device.capacity / GIB for device in machine.all}
    assert capacities == {"CPU": 64, "CUDA0": 23.5, "CUDA1": 12, "RPC0": 8}
    card = machine["CUDA0"]
    assert (card.description, card.bandwidth) == ("RTX 3090", 936)
    assert (card.headroom, card.overhead) == (512 * MIB, 300 * MIB)
    assert machine["RPC0"].endpoint == "127.0.0.1:50052"


def test_version_1_preferences_open_whole(installed):
    preferences.set("added", 1)
    assert preferences.get("profile", "") == "Desk"
    assert preferences.get("host_bandwidth", 0.0) == 41.5
    assert preferences.texts("servers") == [preferences.get("server", "")] != [""]
    assert preferences.texts("recent") == ["sample:gpt-oss-20b-MXFP4"]
    assert user_folders() == [Path("/models")]


def test_a_version_1_history_opens_whole(installed):
    plan = load_plan(PLAN)
    measured, failed = results_for(plan.model)
    assert (measured.prompt, measured.generation) == ((400, 5), (30, 0.5))
    assert (measured.sweep, measured.value, measured.predicted) == ("slider", 10, (0.02, 0.01))
    assert (measured.prompt_tokens, measured.tokens, measured.repeats) == (512, 64, 3)
    assert measured.plan(plan.model) == plan
    assert (failed.error, failed.series) == ("Out of memory.", measured.series)


EDITS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "capital keys": lambda text: re.sub(r"(?m)^\w+ =", lambda m: m[0].upper(), text).encode(),
    "small devices": lambda text: text.replace('"CUDA', '"cuda').encode(),
    "GB": lambda text: text.replace("12 GiB", "12 GB").encode(),
    "bare G": lambda text: text.replace('"12 GiB"', "12G").encode(),
    "decimal comma": lambda text: text.replace("24064 MiB", "23,5 GiB").encode(),
    "32k": lambda text: text.replace("32768", "32k").encode(),
    "curly quotes": lambda text: text.replace('"CPU"', "“CPU”").encode(),
    "dashes": lambda text: text.replace("cpu_experts", "cpu-experts").encode(),
    "True": lambda text: text.replace("true", "True").encode(),
    "no-break spaces": lambda text: text.replace(" = ", "\xa0= ").encode(),
    "single table": lambda text: text.replace("[[pins]]", "[pins]").encode(),
    "code fence": lambda text: f"```toml\n{text}```\n".encode(),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_file_means_the_same(edit, tmp_path):
    path = tmp_path / "edited.toml"
    for clean, load in ((PLAN, load_plan), (PROFILE, load_profile)):
        path.write_bytes(EDITS[edit](clean.read_text("utf-8")))
        assert load(str(path)) == load(str(clean))


@pytest.mark.parametrize(
    ("old", "new"),
    [("12 GiB", "12"), ("12 GiB", "1,024 MiB"), ("micro_batch", "microbatch"), ("3-5", "5-3")],
)
def test_a_mistake_gets_its_line(old, new, tmp_path):
    text, path = PLAN.read_text(), tmp_path / "plan.toml"
    path.write_text(text.replace(old, new))
    line = text[: text.index(old)].count("\n") + 1
    with pytest.raises(InputError, match=f"line {line}:"):
        load_plan(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("slots = 8", "slots = -8", "line 17: slots: -8 can't be negative"),
        ("slots = 8", "", "line 15: slots is missing"),
        ("slots = 8", "stages = 8", "line 17: 'stages' is not a known key; did you mean slots"),
        ("slots = 8", "slots = 80", "line 11: homes: they hold 95 stages of 25"),
        ('"attn_q.weight"', '"attn_q.weight", 1', "line 22: tensors: 1 should be text in quotes"),
        ('["attn_q.weight"]', '"a"', "line 22: tensors: 'a' should be a list"),
        ('"CUDA1"\nlayers', '"CUDA7"\nlayers', "line 20: device: There is no device 'CUDA7'"),
        ("micro_batch", "CONTEXT", "line 30: context is given twice"),
        ("[settings]", "[[settings]]", "line 29: settings should be a table"),
        ("GGML_CUDA_NO_PINNED", '"A B"', "line 35: env: 'A B' is not a valid"),
        ("936.0", '"fast"', "line 53: bandwidth: 'fast' is not a number"),
        (":50052", "", "line 64: endpoint: .* is not an RPC address"),
    ],
)
def test_a_mistake_is_named_by_line_and_key(old, new, message, tmp_path):
    path = tmp_path / "plan.toml"
    path.write_text(PLAN.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"plan.toml, {message}"):
        load_plan(path)


def test_a_version_1_plan_is_saved_in_the_present_format(tmp_path):
    path = tmp_path / "plan.toml"
    path.write_text(PLAN.read_text().replace("[settings]", "[settings]\nslots = 2"))
    plan = load_plan(path)
    save_plan(plan, path)
    saved = tomllib.loads(path.read_text())
    assert (saved["version"], saved["settings"]["slots"]) == (3, 2)
    assert saved["homes"] == [{"device": "CUDA0", "stages": 15}, {"device": "CUDA1", "stages": 8}]
    assert load_plan(path) == plan


@pytest.mark.parametrize(
    "damage",
    [
        {"id": ""},
        {"tokens": -1},
        {"tokens": 10**400},
        {"date": 7},
        {"date": "0001-01-01T00:00+05:00"},
        {"prompt": None},
        {"generation": {"mean": "30", "spread": 0}},
    ],
)
def test_a_damaged_result_is_skipped_and_stays_in_the_file(installed, damage):
    model, content = load_plan(PLAN).model, json.loads(store.path.read_text())
    content["results"][0] |= damage
    content["results"][1] |= {"runner": "/b\udcffro/llama-server", "a later key": 1}
    store.path.write_text(json.dumps(content))
    (failed,) = results_for(model)
    delete([failed.id])
    assert json.loads(store.path.read_text())["results"] == content["results"][:1]


def test_the_command_starts_without_the_libraries_that_read_documents():
    script = "import sys, layerdeck.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"chardet", "pydantic", "pydantic_core"} & set(loaded)


def test_newer_files_are_refused_and_left_alone(installed):
    plan, folder = load_plan(PLAN), data_dir()
    files = [folder / name for name in ("plan.toml", "profiles/Desk.toml", "preferences.json")]
    for path, newer in zip(files, (4, 3, 2), strict=True):
        path.write_text(re.sub(r'(version"?(:| =)) 1', rf"\1 {newer}", path.read_text(), count=1))
    before = [path.read_bytes() for path in files]
    for attempt in (
        lambda: load_plan(files[0]),
        lambda: save_plan(plan, files[0]),
        lambda: load_profile("Desk"),
        lambda: save_profile(plan.machine),
        lambda: preferences.set("profile", ""),
    ):
        with pytest.raises(InputError, match="newer Layerdeck"):
            attempt()
    assert [path.read_bytes() for path in files] == before


@pytest.mark.parametrize(
    ("lines", "repair"),
    [
        ("MODEL = a.gguf\nN-GPU-LAYERS = 7", "lower case"),
        ("model =\xa0a.gguf\nngl\xa0= 7", "no-break"),
    ],
)
def test_a_retyped_preset_is_mended_aloud(lines, repair):
    (candidate,) = read_import(f"; llama-server --models-preset THIS_FILE\n[a]\n{lines}\n")
    (clean,) = read_import("[a]\nmodel = a.gguf\nngl = 7\n")
    assert (candidate.flags.model, candidate.flags.placement) == ("a.gguf", clean.flags.placement)
    assert any(repair in text for text in candidate.flags.repairs)


def test_format_0_is_a_mistake_and_not_a_newer_format(tmp_path):
    path = tmp_path / "plan.toml"
    path.write_text(PLAN.read_text().replace("version = 1", "version = 0"))
    with pytest.raises(InputError, match=r"line \d+: There is no plan format 0"):
        load_plan(path)
