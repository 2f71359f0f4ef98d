"""The spellings, shapes and exit statuses that scripts depend on."""

import json
import shlex

import pytest

from layerdeck.base.units import GIB, MIB
from layerdeck.cli import execute

REPORT_KEYS = {"buffers", "devices", "layers", "output", "tensors", "args", "env", "notes"}


@pytest.fixture
def cli(capfd, tiny_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        status = execute([str(tiny_path) if w == "MODEL" else w for w in shlex.split(line)])
        return status, *capfd.readouterr()

    return run


@pytest.fixture
def printed(cli):
    def run(line):
        status, out, err = cli(line)
        assert status == 0, err
        return json.loads(out)

    return run


def test_inspect(printed, cli, tiny):
    report = printed("inspect MODEL --json")
    assert report["metadata"]["general.architecture"] == tiny.metadata["general.architecture"]
    assert [(t["name"], t["type"], tuple(t["shape"]), t["bytes"]) for t in report["tensors"]] == [
        (t.name, t.type.name, t.shape, t.nbytes) for t in tiny.tensors
    ]
    assert "blk.0.attn_q.weight" in cli("inspect MODEL")[1]


def test_devices(printed):
    assert "CPU" in [device["name"] for device in printed("devices --json")]
    found = printed("devices --json --device CUDA0=24GB --device HTP0:1=3G --device CPU=128GiB")
    assert {d["name"]: (d["kind"], d["capacity"] / GIB) for d in found} == {
        "CUDA0": ("gpu", 24),
        "HTP0:1": ("npu", 3),
        "CPU": ("cpu", 128),
    }


def test_plan_reports_the_placement_and_its_buffers(printed, tiny):
    report = printed("plan MODEL --device CUDA0=8GiB --json -- -ngl 5 -ncmoe 6")
    assert report.keys() >= REPORT_KEYS
    assert (report["layers"], report["output"]) == (["CPU"] * 4 + ["CUDA0"] * 4, "CUDA0")
    assert report["tensors"].keys() == tiny.by_name.keys()
    assert [report["tensors"][f"blk.{n}.ffn_up_exps.weight"] for n in (5, 6)] == ["CPU", "CUDA0"]
    assert {b["name"]: b["device"] for b in report["buffers"]}["CPU_Mapped"] == "CPU"
    for device in report["devices"]:
        own = [b for b in report["buffers"] if b["device"] == device["name"]]
        assert device["used"] == sum(b["weights"] + b["context"] + b["compute"] for b in own) > 0
        assert device["fits"]


@pytest.mark.parametrize(("headroom", "fits"), [("", False), ("--headroom 0", True)])
def test_headroom_decides_what_fits_and_plan_exits_0_either_way(printed, headroom, fits):
    report = printed(f"plan MODEL --device CUDA0=1GiB {headroom} --json")
    assert {d["name"]: d["fits"] for d in report["devices"]}["CUDA0"] is fits
    assert set(report["layers"]) == {"CUDA0"}


def test_an_npu_buffer_has_chunks(printed):
    report = printed("plan MODEL --device HTP0=3GiB --env GGML_HEXAGON_MBUF=512 --json")
    assert any(b["chunks"] for b in report["buffers"] if b["device"] == "HTP0")
    assert report["env"]["GGML_HEXAGON_MBUF"] == "512"


def test_flags_beat_the_plan_file_and_overrides_replace_earlier_ones(printed):
    machine = "--device CUDA0=8G --device CPU=16G"
    saved = printed(f"plan MODEL {machine} --json --save p.toml -- -c 1024 -ot attn_q=CPU")
    assert printed("plan p.toml --json") == saved
    later = printed("plan p.toml --json -- -ot attn_v=CPU")
    assert [later["tensors"][f"blk.0.attn_{x}.weight"] for x in "qv"] == ["CUDA0", "CPU"]
    for flags, context in (("", "1024"), ("-- -c 512", "512")):
        words = printed(f"export p.toml --to args {flags}")
        assert words[words.index("-c") + 1] == context


def test_export_writes_the_same_words_as_args_and_bash(printed, cli, tiny_path, tmp_path):
    words = printed("export MODEL --device CUDA0=8G --to args -- -ncmoe 3")
    assert words[words.index("-m") + 1] == str(tiny_path)
    assert cli("export MODEL --device CUDA0=8G --to bash -o run.sh -- -ncmoe 3")[:2] == (0, "")
    script = (tmp_path / "run.sh").read_text().replace("\\\n", "")
    assert shlex.split(script, comments=True)[-len(words) :] == words


def test_run_prints_text_and_measures_what_plan_predicts(printed):
    options = "MODEL --loopback 2 --json"
    flags = "-- -c 1024 -ncmoe 3 -ts 1,1 -t 1"
    planned = printed(f"plan {options} {flags}")
    ran = printed(f"run {options} --prompt Hello --max-tokens 4 {flags}")
    assert ran["text"]
    assert ran["tensors"] == planned["tensors"]
    for measured, expected in zip(ran["buffers"], planned["buffers"], strict=True):
        assert measured == pytest.approx(expected, abs=MIB)


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("inspect missing.gguf", 2, "missing.gguf"),
        ("inspect text.gguf", 2, "GGUF"),
        ("inspect cut.gguf", 2, "cut.gguf"),
        ("inspect sample:abacus", 2, "abacus"),
        ("plan", 2, "No model"),
        ("plan MODEL --device CUDA0=much", 2, "much"),
        ("plan MODEL --env NAME", 2, "NAME=VALUE"),
        ("plan MODEL --json -- -c many", 2, "many"),
        ("plan MODEL --device CUDA0=8G -- -ot ffn(=CPU", 2, "ffn("),
        ("plan MODEL --device CUDA0=8G -- -ot ffn=CUDA7", 2, "CUDA7"),
        ("export MODEL --to abacus", 2, "abacus"),
        ("export MODEL --device CPU=8G --to args -o text.gguf/args", 2, "text.gguf"),
        ("run MODEL", 2, "--prompt"),
        ("run MODEL --device HTP0=3G --prompt Hello --json", 1, "virtual"),
    ],
)
def test_a_failure_is_one_line_that_names_the_cause(cli, tiny_path, tmp_path, line, status, cause):
    (tmp_path / "text.gguf").write_text("Some text that is no model at all.")
    (tmp_path / "cut.gguf").write_bytes(tiny_path.read_bytes()[:500])
    found, out, err = cli(line)
    assert (found, out, len(err.splitlines())) == (status, "", 1)
    assert cause in err
