"""`run` and `bench` load the plan that `plan` sizes, or say what they went without."""

import json
from dataclasses import replace

import pytest

from layerdeck.cli import execute
from layerdeck.engine.build import BUILT_IN
from layerdeck.formats.llamacpp.parse import parse_flags
from layerdeck.hardware.machine import Machine, host
from layerdeck.plan.edits import change_settings, new_plan
from layerdeck.speed import records
from layerdeck.speed.prediction import Measured, learn
from layerdeck.speed.rates import Speeds
from layerdeck.workflows.assemble import Request
from layerdeck.workflows.running import assemble_for_a_run
from support import cardless
from support.builds import scripted_build
from support.tiny import write_tiny_model

ASKING = ["--prompt", "Hi", "--max-tokens", "2"]
SMALL = ["--prompt-tokens", "16", "--tokens", "4", "--repeats", "1"]


@pytest.fixture
def report(tiny_path, capfd):
    def of(command, *words):
        assert execute([command, str(tiny_path), "--json", *map(str, words)]) == 0
        return json.loads(capfd.readouterr().out)

    return of


@pytest.mark.parametrize(
    ("memory", "flags", "verdict"),
    [("4GiB", [], "fits"), ("36MiB", [], "over"), ("4GiB", ["--backend-sampling"], "unknown")],
)
def test_run_gives_the_verdict_of_plan(report, tiny_path, memory, flags, verdict):
    words = ["--device", f"CPU={memory}", "--headroom", 0, "--", "-c", 512, "-md", tiny_path]
    planned, ran = report("plan", *words, *flags), report("run", *ASKING, *words, *flags)
    assert (planned["verdict"], ran["verdict"], ran["figures"]) == (verdict, verdict, "live")
    assert sum(buffer["weights"] for buffer in ran["buffers"]) > 1.9 * tiny_path.stat().st_size
    assert ran["devices"][-1]["used"] == pytest.approx(planned["devices"][-1]["used"], rel=0.02)


@pytest.mark.parametrize("command", [["run", *ASKING], ["bench", *SMALL]])
def test_the_built_in_engine_loads_the_draft(command, tiny_path, programs, tmp_path, monkeypatch):
    noting = f'echo "$@" >> {tmp_path / "started"}; exec "$real" "$@"'
    server = scripted_build(programs, tmp_path, noting).path
    monkeypatch.setattr("layerdeck.engine.build._compiled_server", lambda: server)
    assert execute([*command, str(tiny_path), "--", "-c", "256", "-md", str(tiny_path)]) == 0
    assert f"-md {tiny_path}" in (tmp_path / "started").read_text()


def test_a_run_without_some_settings_does_not_say_fits(report, tiny_path, ready_made_engine):
    assert report("run", *ASKING, "--", "-c", 256, "--temp", 0.5)["verdict"] == "fits"
    ran = report("run", *ASKING, "--", "-c", 256, "-md", tiny_path, "--metrics")
    assert ran["verdict"] == "unknown"
    assert "goes without --model-draft, --metrics" in ran["unsized"][0]


def test_a_speed_is_stored_for_the_plan_that_ran(report, sizer, tiny, tiny_path, ready_made_engine):
    notes = report("bench", *SMALL, "--", "-c", 256, "-md", tiny_path)["notes"]
    assert any("goes without --model-draft" in note["text"] for note in notes)
    (kept,) = records.results_for(tiny)
    ran = kept.plan(tiny)
    assert kept.generation and (ran.context, ran.settings.draft_model) == (256, "")

    measured = Measured(Speeds(10.0, 100.0), 0, 64, 0)
    learn(sizer.estimate(change_settings(ran, draft_model=str(tiny_path))), measured, None)
    assert records.calibration_for(ran).runs == 1
    learn(sizer.estimate(ran), measured, None)
    assert records.calibration_for(ran).runs == 2


def test_an_older_server_goes_without_only_what_it_has_no_flag_for(tiny, programs, tmp_path):
    older = scripted_build(programs, tmp_path, 'exec "$real" "$@"', help_edit="/--moe-cache-mib/d")
    plan = change_settings(new_plan(tiny, Machine(host())), load_mode="none", top_k=3)
    cached = replace(change_settings(plan, moe_cache_mib=4), passthrough=("--metrics",))
    assert older.as_run(cached) == change_settings(cached, moe_cache_mib=0)
    assert BUILT_IN.as_run(cached) == cached


def test_a_model_that_is_larger_than_the_cards_is_fitted_first(programs, cardless_cuda, tmp_path):
    write_tiny_model(tmp_path / "deep.gguf", layers=48)
    card = f"GGML_BACKEND_PATH={cardless_cuda} CARDLESS_MIB=80"
    build = scripted_build(programs, tmp_path, f'{card} exec "$real" -dev CUDA0 "$@"')

    def assembled(*flags):
        typed = parse_flags(["-c", "512", *flags])
        request = Request(str(tmp_path / "deep.gguf"), build=build, headroom=0, typed=typed)
        return assemble_for_a_run(request)

    fitted = assembled()
    assert "so it was fitted" in str(fitted.remarks)
    assert cardless.load(fitted.plan, programs, cardless_cuda, roomy=False).loaded
    for flags in (["-ngl", "99"], ["--fit", "off"]):
        assert not assembled(*flags).plan.cpu_experts
