import json
import signal
import subprocess
import sys
import urllib.request

import psutil
import pytest

from layerdeck.base.errors import EngineError, InputError
from layerdeck.base.units import MIB
from layerdeck.cli import execute
from layerdeck.engine.builds.find import known_paths, open_build, remember
from layerdeck.engine.process.children import describe_exit, helper_command
from layerdeck.formats.llamacpp.applying import apply_flags
from layerdeck.formats.llamacpp.parse import parse_flags
from layerdeck.hardware.machine import Machine, host, with_loopback_devices

HELLO = [{"role": "user", "content": "Hello"}]
SLEEPER = [sys.executable, "-c", "print(flush=True); import time; time.sleep(120)"]


@pytest.fixture
def plan(tiny):
    flags = parse_flags(["-c", "2048", "-ncmoe", "2", "-nr", "--port", "$PORT"])
    return apply_flags([flags], tiny, with_loopback_devices(Machine(host()), 2)).plan


def test_it_loads_the_planned_buffers_chats_times_and_stops_cleanly(plan, programs, sizer):
    with open_build(programs).runner(plan) as runner:
        runner.load()
        pids, pieces = runner.pids, []
        measured = {buffer.name: buffer.total for buffer in runner.buffers}
        assert measured == pytest.approx(
            {b.name: b.total for b in sizer.dry_run(plan).buffers}, abs=MIB
        )
        reply = runner.chat(HELLO, 12, on_text=pieces.append)
        assert (reply.text, reply.tokens, reply.ended) == ("".join(pieces), 12, "length")
        assert runner.status().cache_used > 12
        assert runner.chat(HELLO, 1500, on_text=lambda _: runner.interrupt()).ended == "cancelled"
        timed = runner.time(64, 8)
        assert (timed.prompt_tokens, timed.tokens) == (64, 8) and timed.speed > 0
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{runner.address}/models") as response:
            assert json.load(response)["data"]
    assert len(pids) == 3 and not any(map(psutil.pid_exists, pids))


def test_a_server_that_dies_says_why(plan, programs):
    with open_build(programs).runner(plan) as runner:
        runner.load()
        psutil.Process(runner.pids[-1]).kill()
        with pytest.raises(EngineError, match="RPC server went away"):
            runner.chat(HELLO, 4)


@pytest.mark.parametrize(
    "line",
    [
        "E send failed (bytes_sent=0, size_to_send=8)",
        "E recv failed (bytes_recv=0, size_to_recv=8)",
    ],
)
def test_a_socket_error_that_comes_before_the_abort_also_names_the_rpc_server(line):
    last_lines = [line, "ggml-rpc.cpp:700: Remote RPC server crashed"]
    assert "RPC server went away" in describe_exit("llama-server", -6, last_lines)


def test_the_run_command_takes_a_server(tiny_path, programs, capsys):
    arguments = ["run", str(tiny_path), "--server", str(programs), "--prompt", "Hi", "--json"]
    assert execute([*arguments, "--max-tokens", "4", "--", "-c", "512"]) == 0
    assert json.loads(capsys.readouterr().out)["text"]


def test_builds_are_remembered(programs):
    remember(open_build(programs))
    assert known_paths()[0] == open_build(programs).path


def test_a_program_that_is_not_llama_cpp_is_refused(tmp_path):
    with pytest.raises(InputError, match="not that of a llama"):
        open_build(sys.executable)
    with pytest.raises(InputError, match="holds no llama-server"):
        open_build(str(tmp_path))


@pytest.mark.parametrize("end", ["close the pipe", "kill the guard"])
def test_a_guarded_program_never_outlives_its_owner(end):
    if end == "kill the guard" and sys.platform != "linux":
        pytest.skip("only Linux has a parent-death signal")
    command = helper_command("layerdeck.engine.process.guard_main", *SLEEPER)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as guard:
        guard.stdout.readline()
        (guard.stdin.close if end == "close the pipe" else guard.kill)()
        assert guard.stdout.read() == b""  # the pipe ends only when the program has
        assert guard.wait() != 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell and signals")
def test_a_wrapped_program_that_ignores_the_signal_is_killed():
    stubborn = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); " + SLEEPER[2]
    wrapper = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", stubborn]
    command = helper_command("layerdeck.engine.process.guard_main", *wrapper)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as guard:
        guard.stdout.readline()
        guard.communicate(timeout=60)  # closes our pipe; the output ends when the program has
        assert guard.returncode == 128 + signal.SIGTERM


def test_an_older_servers_logits_are_counted(vulkan_programs, capsys):
    def compute(*options):
        source = ["sample:gpt-oss-20b", "--device", "Vulkan0=16G"]
        assert execute(["plan", *source, *options, "--json", "--", "-c", "4096"]) == 0
        return json.loads(capsys.readouterr().out)["buffers"][0]["compute"]

    assert compute() < 201088 * 512 * 4 < compute("--server", str(vulkan_programs))
