import json
import os
import subprocess
import sys

from layerdeck.base.json_store import preferences
from layerdeck.base.version import PINNED_VERSION
from layerdeck.cli import execute
from layerdeck.engine.trial import remedy_for


def findings(capsys):
    status = execute(["doctor", "--json"])
    return status, {finding["subject"]: finding for finding in json.loads(capsys.readouterr().out)}


def test_it_reports_the_engine_and_a_build_that_is_broken(capsys):
    preferences.remember("servers", sys.executable)
    _, found = findings(capsys)
    assert PINNED_VERSION in found["Engine"]["text"] and "RPC" in found["Engine"]["text"]
    assert found["Dry run"]["status"] == "ok"
    assert (found["llama-server"]["status"], bool(found["llama-server"]["remedy"])) == (
        "note",
        True,
    )


def test_an_engine_that_does_not_load_is_a_problem_with_a_remedy(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(tmp_path))
    status, found = findings(capsys)
    assert (status, found["Engine"]["status"]) == (1, "problem")
    assert f"llama-cpp-python=={PINNED_VERSION}" in found["Engine"]["remedy"]


def test_the_shell_can_complete_commands_and_formats(capsys):
    assert execute(["completion", "zsh"]) == 0
    assert "_LAYERDECK_COMPLETE" in capsys.readouterr().out
    asking = {"_LAYERDECK_COMPLETE": "bash_complete", "COMP_CWORD": "3"}
    env = os.environ | asking | {"COMP_WORDS": "layerdeck export --to llama-"}
    done = subprocess.run(
        [sys.executable, "-m", "layerdeck"], env=env, capture_output=True, text=True
    )
    assert done.stdout.split() == ["plain,llama-swap", "plain,llama-bench"]


def test_a_bundle_is_not_sent_to_pip(monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    remedy = remedy_for("It is broken.")
    assert "archive" in remedy and "pip" not in remedy
