import io
import json

import pytest

from layerdeck.cli import execute
from layerdeck.formats.targets.registry import FORMATS

MACHINE = ["--device", "CUDA0=24GiB", "--device", "CUDA1=12GiB", "--device", "CPU=64GiB"]
SOURCE = ["sample:gpt-oss-20b", *MACHINE]


def planned(capsys, *arguments):
    assert execute(["plan", "--json", *arguments]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("target", FORMATS)
def test_an_exported_file_imports_to_the_same_placement(target, tmp_path, capsys):
    flags = [
        "--",
        "-c",
        "8192",
        "-np",
        "1",
        "-ts",
        "2,1",
        "-ot",
        r"blk\.9\..*exps=CUDA1",
        "-ncmoe",
        "4",
    ]
    file = str(tmp_path / FORMATS[target].file_name)
    assert execute(["export", *SOURCE, "--to", target, "-o", file, *flags]) == 0
    before, after = planned(capsys, *SOURCE, *flags), planned(capsys, *SOURCE, "--from", file)
    assert (after["tensors"], after["layers"]) == (before["tensors"], before["layers"])


def test_later_sources_win(monkeypatch, capsys):
    text = "llama-server -m gone.gguf -c 2048 -ub 256 -ot attn=CPU".encode("utf-16")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text)))
    report = planned(capsys, *SOURCE, "--from", "-", "--", "-c", "4096", "-ncmoe", "1")
    assert "-c 4096 -ub 256" in " ".join(report["args"])
    assert report["tensors"]["blk.0.attn_q.weight"] == "CUDA0"


def test_adding_to_a_config_keeps_its_entries_and_a_backup(tmp_path):
    config, original = tmp_path / "presets.ini", "; mine\n[other]\nm = other.gguf\n"
    config.write_text(original)
    assert execute(["export", *SOURCE, "--to", "preset", "-o", str(config)]) == 0
    assert original in config.read_text()
    assert "gpt-oss-20b" in config.read_text()
    assert (tmp_path / "presets.ini.bak").read_text() == original


def test_several_models_need_a_pick(tmp_path, capsys):
    config = tmp_path / "presets.ini"
    config.write_text("[small]\nc = 512\nm = a.gguf\n[large]\nc = 1024\nm = b.gguf\n")
    assert execute(["plan", *SOURCE, "--from", str(config)]) == 2
    assert "--pick" in capsys.readouterr().err
    assert "1024" in planned(capsys, *SOURCE, "--from", str(config), "--pick", "2")["args"]


def test_an_imported_hub_model_is_not_contacted_and_a_token_is_not_kept(tmp_path, capsys):
    (tmp_path / "run.sh").write_text("llama-server -hf owner/repo:Q4_0 --hf-token hf_secret")
    imported = ["--from", str(tmp_path / "run.sh")]
    assert execute(["plan", *imported, *MACHINE]) == 2
    assert "not contacted unasked" in capsys.readouterr().err
    planned(capsys, *SOURCE, *imported, "--save", str(tmp_path / "plan.toml"))
    assert "hf_secret" not in (tmp_path / "plan.toml").read_text()


def test_exports_limit_the_growth_of_each_server(capsys, tmp_path):
    other, small = str(tmp_path / "other.toml"), ["--device", "CPU=2G"]
    assert execute(["plan", "sample:tiny", *small, "--save", other]) == 0
    capsys.readouterr()
    assert execute(["export", "sample:tiny", *small, "--to", "llama-swap", "--with", other]) == 0
    assert capsys.readouterr().out.count("--cache-ram 1024") == 2
    assert execute(["export", "sample:tiny", *small, "--to", "koboldcpp"]) == 0
    assert "cache" not in capsys.readouterr().err
