"""An exported draft must really draft, on whichever build runs the command."""

import json
import subprocess
import urllib.request

import pytest

from layerdeck.engine.process.children import child_environment, free_port
from layerdeck.formats.llamacpp.arguments import plan_arguments, server_arguments
from layerdeck.formats.llamacpp.dialect import CURRENT, Dialect, dialect_from_help
from layerdeck.formats.llamacpp.flags import flag_value
from layerdeck.formats.llamacpp.parse import parse_flags
from support.drafts import write_dflash, write_eagle3
from support.planning import planned
from support.round_trip import assert_round_trip
from support.tiny import write_tiny_model

BEFORE_TYPES = Dialect(flags=frozenset({"-md"}))
WITH_TYPES = Dialect(flags=frozenset({"-md", "--spec-type", "--spec-draft-n-max"}))


@pytest.mark.parametrize(
    ("flags", "dialect", "written"),
    [
        ("-md small.gguf", CURRENT, "draft-simple"),
        ("-md small.gguf --spec-type ngram-mod", CURRENT, "ngram-mod,draft-simple"),
        ("-md small.gguf --spec-type none", CURRENT, "none"),
        ("-md small.gguf --spec-type draft-mtp", CURRENT, "draft-mtp"),
        ("-md /mtp/Qwen3-DFlash-Q8_0.gguf", CURRENT, "draft-dflash"),
        ("-md small.gguf", WITH_TYPES, None),
        ("-md eagle3-small.gguf", WITH_TYPES, "draft-eagle3"),
        ("-md eagle3-small.gguf", BEFORE_TYPES, None),
    ],
)
def test_a_type_is_written_for_the_builds_that_need_one(flags, dialect, written):
    arguments = plan_arguments(planned("Llama-3.2", flags=flags), dialect)
    assert (flag_value(arguments.words, "--spec-type") or None) == written
    assert not any("--spec-type" in loss for loss in arguments.losses)


def test_an_older_build_is_told_the_draft_length_that_was_sized():
    plan = planned("GLM-4.5-Air", flags="--spec-type draft-mtp")
    assert flag_value(plan_arguments(plan, WITH_TYPES).words, "--spec-draft-n-max") == "3"
    assert "--spec-draft-n-max" not in plan_arguments(plan).words


@pytest.mark.parametrize(
    ("model", "write", "written"),
    [("Qwen3.5", write_dflash, "draft-dflash"), ("Qwen3-30B", write_eagle3, "draft-eagle3")],
)
def test_the_files_own_type_is_written_and_read_back(sizer, tmp_path, model, write, written):
    path = write(model, tmp_path).rename(tmp_path / "small.gguf")
    plan = planned(model, flags=f"-md '{path}'")
    words = plan_arguments(plan).words
    assert flag_value(words, "--spec-type") == written
    assert plan_arguments(assert_round_trip(sizer, plan, parse_flags(words))).words == words


def _drafted_tokens(command):
    port = free_port()
    request = json.dumps({"prompt": "ba be", "n_predict": 12, "temperature": 0}).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(
        [*command, "--port", str(port), "-t", "1"],
        env=child_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as server:
        try:
            assert any("model loaded" in line for line in server.stdout)
            assert any("listening" in line for line in server.stdout)
            with direct.open(f"http://127.0.0.1:{port}/completion", request, 60) as reply:
                return json.load(reply)["timings"].get("draft_n", 0)
        finally:
            server.kill()


@pytest.mark.parametrize("build", ["programs", "vulkan_programs", "old_programs"])
def test_the_exported_command_drafts(request, sizer, tiny, tmp_path, build):
    program = str(request.getfixturevalue(build) / "llama-server")
    manual = subprocess.run([program, "--help"], capture_output=True, text=True, check=True).stdout
    write_tiny_model(tmp_path / "small.gguf", layers=2)
    flags = f"-md '{tmp_path / 'small.gguf'}' -c 512 --draft-p-min 0"
    plan = planned(tiny, "CPU=8G", flags)
    words = server_arguments(plan, dialect_from_help(manual)).words
    assert _drafted_tokens([program, *words]) > 0
    assert_round_trip(sizer, plan, parse_flags(plan_arguments(plan).words))
