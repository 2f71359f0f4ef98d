"""What a log says by itself, and the logs that real servers write."""

import io
import json
import shlex
import subprocess
from pathlib import Path

import pytest

from layerdeck.base.errors import InputError
from layerdeck.base.units import MIB
from layerdeck.cli import execute
from layerdeck.engine.process.children import child_environment, free_port
from layerdeck.explain.explanation import open_log, read_only
from layerdeck.formats.llamacpp.server_log.text import read_log_stream
from support import cardless
from support.builds import TOO_LONG, cramped_build
from support.skeletons import write_skeleton

LOGS = Path(__file__).with_name("logs")
BY_NAME = {path.stem: path.read_text() for path in LOGS.glob("*.log")}


@pytest.fixture
def explain(tmp_path, capsys):
    def run(text, *options):
        path = tmp_path / "server.log"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        assert execute(["explain", str(path), "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def on(report, device, part):
    return [b[part] / MIB for b in report["buffers"] if b["device"] == device and b[part]]


def test_a_log_may_hold_64_mib():
    assert len(read_log_stream(io.BytesIO(b"x" * 64 * MIB), "It")) == 64 * MIB
    with pytest.raises(InputError, match="over 64 MiB"):
        read_log_stream(io.BytesIO(b"x" * (64 * MIB + 1)), "It")


def test_each_context_has_its_compute_buffer(explain):
    assert on(explain(BY_NAME["mtp"]), "CUDA0", "compute") == [900, 500]


def test_a_projectors_compute_buffer_is_another_one(explain):
    assert on(explain(BY_NAME["mmproj"]), "CUDA0", "compute") == [2100, 121.25]


def test_meta_stands_for_the_cards_of_a_tensor_split(explain):
    report = explain(BY_NAME["meta"], "--device", "CUDA0=12G", "--device", "CUDA1=12G")
    assert {buffer["device"] for buffer in report["buffers"]} == {"CPU", "CUDA0", "CUDA1"}
    assert on(report, "CUDA1", "weights") == [8790]


def test_a_breakdown_table_gives_the_parts_and_the_free_memory(explain):
    report = explain(BY_NAME["breakdown"])
    parts = [on(report, "CUDA0", part) for part in ("weights", "context", "compute")]
    assert parts == [[17524], [1536], [124]]
    assert report["free"]["CUDA0"] == 11500 * MIB


def test_a_failure_names_the_device_the_purpose_and_the_size(explain):
    report = explain(BY_NAME["oom"])
    assert "CUDA0 ran out of memory: it could not give 17.1 GiB" in report["notes"][0]["text"]
    assert report["ran_out"]["allocating"] == "weights"
    assert "args" not in report


def test_with_the_model_and_the_card_named_there_are_arguments_that_fit(explain):
    words = (BY_NAME["oom"], "sample:Qwen3-30B", "--device=CUDA0=12G", "--device=CPU=64G")
    unsure = explain(*words)
    assert "args" not in unsure and "doesn't show the context" in unsure["notes"][1]["text"]
    report = explain(*words, "--", "-c", "16384")
    assert report["ran_out"]["short_by"] == 18375696384 - 12288 * MIB
    assert report["verdict"] == "fits"
    assert "--n-cpu-moe" in report["args"]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: "".join(f"Jan 01 box x[1]: \x1b[31m{line}\n" for line in text.splitlines()),
        lambda text: "".join(json.dumps({"log": line}) + "\n" for line in text.splitlines(True)),
        lambda text: b"token '\xe2\x96'\0\n" + text.encode(),
        lambda text: text + "slot update_slots: id 0 | task 1 | prompt done\n" * 360_000,
    ],
    ids=["windows", "journal", "docker", "cut characters", "16 MiB"],
)
def test_a_log_as_people_save_it_reads_like_a_clean_one(explain, saved):
    assert explain(saved(BY_NAME["oom"]))["ran_out"] == explain(BY_NAME["oom"])["ran_out"]


def test_other_text_is_refused(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("Remember the milk.")
    assert execute(["explain", str(tmp_path / "notes.txt")]) == 2
    assert "no log of llama.cpp" in capsys.readouterr().err


def real_log(programs, *words):
    command = [programs / "llama-server", *words, "--port", str(free_port()), "-v"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    lines = []
    with subprocess.Popen(command, env=child_environment(), **streams) as server:
        for line in server.stdout:
            lines.append(line)
            if "model loaded" in line:
                break
        server.kill()
    return "".join(lines)


@pytest.mark.parametrize("build", ["programs", "vulkan_programs", "old_programs"])
def test_a_real_load_is_rebuilt_without_its_command(request, build, tiny_path, explain):
    words = ["-m", tiny_path, "-c", "768", "-ub", "64", "-dev", "none", "-np", "1"]
    report = explain(real_log(request.getfixturevalue(build), *words))
    assert report["ran_out"] is None
    assert "The model loaded" in report["notes"][0]["text"]
    assert report["model"] == str(tiny_path)
    assert {"-c 768", "-ub 64"} <= set(
        map(" ".join, zip(report["args"], report["args"][1:], strict=False))
    )
    assert on(report, "CPU", "context")


@pytest.mark.parametrize("build", ["programs", "vulkan_programs", "old_programs"])
def test_a_real_cache_that_the_host_cannot_give(request, build, tiny_path, tmp_path):
    cramped_build(request.getfixturevalue(build), tmp_path)
    words = ["-m", tiny_path, "-c", str(TOO_LONG), "-dev", "none", "-np", "1"]
    shortage = read_only(open_log(real_log(tmp_path, *words))).shortage
    assert (shortage.device, shortage.purpose.value) == ("CPU", "cache")


def test_the_arguments_load_on_the_card_that_overflowed(programs, cardless_cuda, tmp_path, explain):
    words = ["-m", str(write_skeleton("gpt-oss-20b", tmp_path, experts=8)), "-ngl", "99"]
    words += ["-c", "8192", "-lv", "4"]
    loaded, log = cardless.start(words, programs, cardless_cuda, [3500])
    assert not loaded
    report = explain(f"$ llama-server {shlex.join(words)}\n{log}")
    assert report["ran_out"]["device"] == "CUDA0"
    assert cardless.start([*words[:2], *report["args"]], programs, cardless_cuda, [3500])[0]


def test_our_own_failed_run_is_explained(programs, tiny_path, tmp_path, capfd):
    server = cramped_build(programs, tmp_path).path
    words = ["run", str(tiny_path), "--server", server, "--prompt", "Hi", "--", "-c", str(TOO_LONG)]
    assert execute(words) == 1
    assert "ran out of memory" in capfd.readouterr().err


def test_weights_that_fail_get_no_advice_on_the_context(programs, tmp_path, capfd):
    model = write_skeleton("gpt-oss-20b", tmp_path, experts=8)
    words = ["run", str(model), "--server", cramped_build(programs, tmp_path).path]
    words += ["--device", "CPU=16G", "--headroom", "0", "--prompt", "Hi"]
    assert execute([*words, "--", "-c", "65536", "--load-mode", "none"]) == 1
    explanation, error = capfd.readouterr()
    assert "The host ran out of memory" in error and "for the model's weights" in error
    assert "Nothing fits" in explanation and "Context:" not in explanation
