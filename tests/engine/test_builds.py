"""Commands, figures and runs all follow the chosen build."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from layerdeck.cli import execute
from layerdeck.engine.build import BUILT_IN
from layerdeck.engine.builds.find import open_build
from layerdeck.hardware.buffers import Owner
from layerdeck.memory.checks import notes_for
from layerdeck.memory.instant import instant_estimate
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.edits import change_settings
from support.planning import planned

PLAN = ["sample:gpt-oss-20b", "--device", "CUDA0=16G"]


def test_a_build_knows_its_path_version_flags_and_devices(programs):
    build = open_build(programs)
    assert build.path.startswith(str(programs)) and "commit" in build.version
    assert build.dialect.has("--load-mode") and not build.dialect.has("--no-mmap")
    assert [d.name for d in build.devices()] == [d.name for d in BUILT_IN.devices()]
    assert open_build(None) is BUILT_IN


def test_a_server_in_the_current_folder_is_not_taken_for_the_one_on_path(
    older_server, programs, monkeypatch
):
    monkeypatch.chdir(older_server.parent)
    assert open_build("./llama-server").path == str(older_server)
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    assert open_build("./llama-server").path == str(older_server)
    assert open_build("llama-server").path == str(programs / "llama-server")


@pytest.mark.parametrize("command", ["plan", "fit"])
def test_the_command_and_args_are_in_the_builds_dialect(older_server, capsys, command):
    options = [command, *PLAN, "--server", str(older_server)]
    flags = ["--", "-c", "4096", "--load-mode", "none"]
    assert execute([*options, *flags]) == 0
    shown = capsys.readouterr().out.splitlines()[-1]
    assert shown.startswith(str(older_server)) and "--no-mmap" in shown
    assert execute([*options, "--json", *flags]) == 0
    report = json.loads(capsys.readouterr().out)
    assert "--no-mmap" in report["args"] and "--load-mode" not in report["args"]
    assert any(str(older_server) in note["text"] for note in report["notes"])


def test_what_the_build_has_no_flag_for_is_said(older_server, capsys):
    options = ["--server", str(older_server), "--json", "--", "--load-mode", "dio"]
    assert execute(["plan", *PLAN, *options]) == 0
    assert "This build has no --direct-io" in capsys.readouterr().out


def test_figures_in_flight_stay_with_the_build_that_they_were_asked_of(older_server):
    plan = planned("gpt-oss-20b")
    with Sizer() as usual:
        run, started, switched = usual.dry_runner.run, threading.Event(), threading.Event()

        def held_back(*arguments, **options):
            started.set()
            switched.wait()
            return run(*arguments, **options)

        usual.dry_runner.run = held_back
        in_flight = threading.Thread(target=usual.dry_run, args=(plan,))
        in_flight.start()
        assert started.wait(60)
        older = usual.for_build(open_build(older_server))
        switched.set()
        in_flight.join()
        assert older.remembered(plan) is None
        assert (
            older.dry_run(plan).usage["CUDA0"].compute > usual.dry_run(plan).usage["CUDA0"].compute
        )


def test_a_companions_buffers_are_known_by_their_owner(sizer, tiny, tiny_path):
    plan = planned(tiny, flags=f"-md '{tiny_path}' -ngld 0 -devd none")
    figures = sizer.dry_run(plan)
    assert {(b.owner, b.device) for b in figures.companions} == {(Owner.DRAFT, "CPU")}
    assert instant_estimate(change_settings(plan, draft_model=""), figures).companions == ()


def test_unequal_cache_types_get_their_fix_from_the_model_not_from_the_error(sizer):
    plan = planned("DeepSeek-V3-MLA", flags="-ctk q8_0")
    note = notes_for(sizer.estimate(plan))[0]
    assert not sizer.estimate(note.fix(plan)).problem


def test_doctor_names_the_log_and_no_key_reaches_it(tiny_path, programs):
    def command(*words):
        return subprocess.check_output([sys.executable, "-m", "layerdeck", *words], text=True)

    run = ["run", tiny_path, "--server", programs, "--prompt", "Hi", "--max-tokens", "2"]
    command(*run, "--", "-c", "512", "--api-key", "sesame")
    (log,) = [f["text"] for f in json.loads(command("doctor", "--json")) if f["subject"] == "Log"]
    text = Path(log).read_text("utf-8")
    assert "Starting" in text and "sesame" not in text
