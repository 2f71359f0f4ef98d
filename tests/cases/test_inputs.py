"""Inputs in the shape of public reports, each of which stands for a kind of fault."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from layerdeck.base.units import GIB, MIB
from layerdeck.cli import execute
from support.skeletons import write_skeleton


class Report:
    def __init__(self, printed):
        found = self.json = json.loads(printed)
        self.verdict, self.ran_out = found.get("verdict"), found.get("ran_out") or {}
        self.args = f" {' '.join(found.get('args', []))} "
        self.rebuilt = f" {' '.join(found.get('rebuilt_args', []))} "
        self.notes = " ".join(note["text"] for note in found["notes"])
        self.warnings = " ".join(n["text"] for n in found["notes"] if n["level"] != "info")
        self.devices = {device["name"]: device for device in found.get("devices", [])}

    def spare(self, name):
        return (self.devices[name]["capacity"] - self.devices[name]["used"]) / MIB


def assert_the_server_takes(words, programs):
    """It stops at the first flag that it refuses. The cards that these name aren't here."""
    kept = [
        w for n, w in enumerate(words) if not {"-dev", "-ot"} & set(words[max(n - 1, 0) : n + 1])
    ]
    command = [programs / "llama-server", *kept, "--version"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def report(tmp_path, monkeypatch, capfd, programs):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("inputs"), tmp_path / "inputs"))

    def of(command):
        assert execute([*shlex.split(command), "--json"]) == 0
        found = Report(capfd.readouterr().out)
        assert_the_server_takes(found.json.get("args", []), programs)
        return found

    return of


def test_flags_of_other_programs_are_dropped(report):
    r = report(
        "plan sample:GLM-4.5 --from card-recipe.txt "
        "--device CUDA0=24G --device CUDA1=24G --device CPU=96G"
    )
    assert r.verdict == "fits"
    assert "--prompt" not in r.json["args"]
    assert "-no-cnv" not in r.json["args"]
    assert "--prompt" in r.notes


def test_a_wrapper_script_passes_its_arguments_on(report):
    r = report(
        "plan sample:gpt-oss-20b --from compose-wrapper.yml --device CUDA0=16G --device CPU=64G"
    )
    assert r.verdict == "over"
    assert " -ub 8192 " in r.args
    assert " --swa-full " in r.args
    assert "in" not in r.json["args"]


def test_a_scripts_default_applies(report):
    r = report(
        "plan sample:Qwen3-30B --from default-argument.bat --device CUDA0=12G --device CPU=64G"
    )
    assert " --n-cpu-moe 30 " in r.args
    assert r.verdict == "fits"


def test_an_old_builds_slider_misses_fused_experts(report):
    r = report("explain fused-old-build.log sample:Qwen3.5 --device CPU=64G")
    assert "gate_up" in r.notes
    assert not r.json.get("args") or " -ot " in r.args
    assert "-ot " in r.notes


def test_an_npu_session_has_the_logs_window(report):
    r = report("explain hexagon-map.log sample:Llama-3.1 --device CPU=16G")
    assert r.ran_out["free"] != 0
    assert " -dev HTP" in r.args
    assert r.verdict == "fits"
    assert all(
        (
            2900 * MIB < d["capacity"] < 3300 * MIB
            for n, d in r.devices.items()
            if n.startswith("HTP")
        )
    )
    assert sum((d["used"] for n, d in r.devices.items() if n.startswith("HTP"))) > 4000 * MIB


def test_pipeline_copies_are_named(report):
    r = report(
        "explain ik-pipeline.log sample:GLM-4.5 "
        "--device CUDA0=23G --device CUDA1=23G --device CPU=128G"
    )
    assert "GGML_SCHED_MAX_COPIES" in r.notes
    assert not r.json.get("args") or (
        r.devices["CUDA0"]["used"] > 0 and r.devices["CUDA1"]["used"] > 0
    )


def test_a_list_for_a_number_is_read_as_the_engine_does(report):
    r = report("plan sample:Qwen3-30B --from layers-list.yaml --device CUDA0=12G --device CPU=64G")
    assert " -ngl 49 " in r.args
    assert " --n-cpu-moe 30 " in r.args
    assert r.verdict == "fits"


def test_lm_studios_settings_come_from_its_log(report):
    r = report("explain lmstudio-vulkan.log sample:Qwen3-30B --device CPU=64G")
    assert " -c 65536 " in r.rebuilt
    assert " --n-cpu-moe 8 " in r.rebuilt
    assert " -c 65536 " in r.args
    assert r.verdict == "fits"
    assert "went to something" not in r.notes
    assert "In LM Studio, set GPU Offload" in r.json["notes"][1]["text"]


def test_a_mapped_span_is_cured_by_not_mapping(report):
    r = report("explain metal-span.log sample:gpt-oss-20b --device CPU=16G")
    assert " --load-mode none " in r.args or " --no-mmap " in r.args


def test_a_nixos_modules_settings_are_flags(report):
    r = report(
        "plan sample:Qwen3-30B --from nixos-settings.nix --device CUDA0=12G --device CPU=64G"
    )
    assert " --n-cpu-moe 30 " in r.args
    assert " -c 16384 " in r.args
    assert r.verdict == "fits"


def test_a_trial_that_ollama_survived_is_no_crash(report):
    r = report("explain ollama-backoff.log sample:Qwen3-30B --device CPU=64G")
    assert not r.ran_out
    assert abs(r.json["free"]["CUDA0"] / GIB - 11.3) < 0.5
    assert " -c 32768 " in r.rebuilt


def test_a_server_that_fitted_itself_gets_a_larger_margin(report):
    r = report("explain prompt-autofit.log sample:Qwen3-30B")
    assert r.ran_out["allocating"] == "scratch"
    assert "too much" not in r.notes
    assert r.devices["CUDA0"]["headroom"] > 1024 * MIB
    assert r.spare("CUDA0") >= 1280


def test_a_crash_in_a_prompt_gets_another_plan(report):
    r = report("explain prompt-tail.log sample:Qwen3-30B --device CUDA0=12G --device CPU=64G")
    assert r.args != r.rebuilt
    assert r.verdict == "fits"
    assert r.devices["CUDA0"]["used"] <= (11082 - 256) * MIB


def test_a_reports_version_line_is_not_its_command(report):
    r = report("explain report-version.md sample:Qwen3-30B --device CPU=64G")
    assert "--version" not in r.args + r.rebuilt
    assert " --jinja " in r.args
    assert r.verdict == "fits"


def test_a_card_number_belongs_to_the_logs_back_end(report):
    r = report("explain rocm-prompt.log sample:gpt-oss-120b")
    assert r.ran_out["device"] == "ROCm0"
    assert "CUDA0" not in r.notes
    assert r.verdict == "fits"
    assert r.args != r.rebuilt


def test_a_resident_entry_keeps_a_plan_from_green(report, tmp_path):
    for name in ("gpt-oss-20b", "Qwen3-30B"):
        write_skeleton(name, tmp_path, full_tokenizer=False)
    preset = Path("router-resident.ini")
    preset.write_text(preset.read_text().replace("MODELS", str(tmp_path)))
    r = report(
        "plan sample:Qwen3-30B --from router-resident.ini --pick coder "
        "--device CUDA0=16G --device CPU=64G"
    )
    assert r.verdict != "fits"
    assert "helper" in r.warnings
    assert "models-max" in r.warnings


def test_a_slow_run_is_compared_with_fit(report):
    r = report("explain slow-layers.log sample:Qwen3-30B --device CPU=64G")
    assert "Nothing needs to change" not in r.notes
    assert "before the server is ready" not in r.notes
    assert " -ngl 49 " in r.args
    assert r.verdict == "fits"
    assert "In KoboldCpp, set --gpulayers to 49" in r.notes


def test_a_spill_comes_first(report):
    r = report("explain spill.log sample:Qwen3-30B --device CPU=64G")
    assert r.json["notes"][0]["level"] != "info"
    assert "CUDA0" in r.json["notes"][0]["text"]
    assert any(w in r.warnings.lower() for w in ("system memory", "host memory", "shared"))
    assert " --n-cpu-moe " in r.args


def test_an_excerpt_of_two_starts_is_not_added_up(report):
    r = report("explain two-starts.log")
    assert max(b["weights"] for b in r.json["buffers"]) < 9200 * MIB
