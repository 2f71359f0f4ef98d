import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from layerdeck.base.errors import CancelledError, EngineError, InputError
from layerdeck.engine.process.children import child_environment
from layerdeck.engine.runners.embedded import EmbeddedRunner
from layerdeck.hardware.machine import Device, Machine, host, with_loopback_devices
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import Settings

HELLO = [{"role": "user", "content": "Hello"}]
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.fixture
def runner(tiny):
    machine = with_loopback_devices(Machine(host()), 1)
    plan = Plan(tiny, machine, machine.names, (5,), settings=Settings(context=2048, threads=1))
    with EmbeddedRunner(plan) as loaded:
        loaded.load()
        yield loaded


def running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_an_interrupt_or_a_long_prompt_ends_one_reply_only(runner):
    reply = runner.chat(HELLO, 2000, on_text=lambda _: runner.interrupt())
    assert reply.ended == "cancelled"
    with pytest.raises(InputError, match="the context holds 2,048"):
        runner.chat([{"role": "user", "content": "x " * 3000}], 1)
    assert runner.chat(HELLO, 4).tokens == 4
    assert runner.status().cache_used > 4


def test_a_reply_counts_and_times_only_the_tokens_that_were_computed(runner):
    first, again = runner.chat(HELLO, 4), runner.chat(HELLO, 1)
    assert first.prompt_tokens > 1 and first.prompt_seconds > 0 and first.seconds > 0
    assert (again.prompt_tokens, again.tokens, again.seconds) == (1, 1, 0)


@posix
def test_a_killed_worker_is_an_error_that_names_memory(runner):
    os.kill(runner.pids[0], signal.SIGKILL)
    with pytest.raises(EngineError, match=r"killed.*memory"):
        runner.chat(HELLO, 4)


@posix
def test_an_engine_abort_is_an_error_in_the_engines_words(runner):
    os.kill(runner.pids[1], signal.SIGKILL)  # llama.cpp aborts when its RPC server goes away
    with pytest.raises(EngineError, match=r"crashed \(SIGABRT\): ggml-rpc\.cpp"):
        runner.chat(HELLO, 4)


def test_closing_leaves_no_child(runner):
    children = [psutil.Process(pid) for pid in runner.pids]
    runner.close()
    assert [running(child) for child in children] == [False, False]
    with pytest.raises(CancelledError):
        runner.chat(HELLO, 4)


def test_a_killed_parent_leaves_no_child(tiny_path):
    command = [sys.executable, "-m", "layerdeck", "run", tiny_path, "--loopback", "1"]
    with subprocess.Popen(
        [*command, "--prompt", "Hello", "--max-tokens", "4000"], stdout=subprocess.PIPE
    ) as parent:
        parent.stdout.read(1)
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert len(children) >= 2
    deadline = time.monotonic() + 30
    while any(map(running, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(running, children))


def test_a_virtual_device_says_why_it_cannot_run(tiny):
    machine = Machine(host(), (Device("HTP0", 1 << 30),))
    with (
        EmbeddedRunner(Plan(tiny, machine, ("HTP0",), (3,))) as runner,
        pytest.raises(EngineError, match=r"HTP0 is virtual.*the CPU"),
    ):
        runner.load()


def test_only_tuning_variables_of_a_plan_reach_a_worker(monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "8")
    env = child_environment({"GGML_HEXAGON_MBUF": "512", "GGML_BACKEND_PATH": "x", "OTHER": "x"})
    assert env["GGML_HEXAGON_MBUF"] == "512"
    assert not env.keys() & {"LLAMA_ARG_CTX_SIZE", "GGML_BACKEND_PATH", "OTHER"}
