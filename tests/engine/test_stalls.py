"""Runs that stop without dying. A suspended process stands for one that hangs."""

import socket
import subprocess
import sys
import threading
import time
from dataclasses import replace

import psutil
import pytest

from layerdeck.base.errors import EngineError
from layerdeck.cli import execute
from layerdeck.engine.build import BUILT_IN
from layerdeck.engine.builds.find import open_build
from layerdeck.engine.runners import stalls
from layerdeck.engine.runners.loopback import LoopbackServers
from layerdeck.hardware.machine import Machine, Origin, host, with_loopback_devices
from layerdeck.plan.edits import new_plan
from layerdeck.plan.settings import Settings
from support.builds import scripted_build

HELLO = [{"role": "user", "content": "Hello"}]
SETTINGS = Settings(context=2048, threads=1)


def hurry(monkeypatch, give_up=10_000):
    monkeypatch.setattr(stalls, "_TICK_SECONDS", 0.1)
    monkeypatch.setattr(stalls, "_TICKS_TO_WARN", 5)
    monkeypatch.setattr(stalls, "_TICKS_TO_GIVE_UP", give_up)


@pytest.fixture(params=["built in", "llama-server"])
def build(request):
    if request.param == "built in":
        request.getfixturevalue("ready_made_engine")
        return BUILT_IN
    return open_build(request.getfixturevalue("programs"))


def remote_plan(tiny, endpoint):
    machine = with_loopback_devices(Machine(host()), 1)
    device = replace(machine.devices[0], origin=Origin.REMOTE, endpoint=endpoint)
    return new_plan(tiny, machine.with_device(device), SETTINGS)


def test_an_rpc_host_that_never_answers_is_named_and_the_load_ends(build, tiny, monkeypatch):
    hurry(monkeypatch, give_up=12)
    warnings = []
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"127.0.0.1:{silent.getsockname()[1]}"
        with build.runner(remote_plan(tiny, endpoint)) as runner:
            runner.on_warning = warnings.append
            with pytest.raises(EngineError, match=f"the run was ended.*{endpoint}"):
                runner.load()
            with pytest.raises(EngineError, match="the run was ended"):
                runner.status()
    assert endpoint in warnings[0]


def test_a_reply_waits_for_an_rpc_host_that_comes_back(build, tiny, monkeypatch):
    servers, warnings = LoopbackServers(), []
    try:
        with build.runner(remote_plan(tiny, servers.serve(1, threads=1)[0])) as runner:
            runner.load()
            hurry(monkeypatch, give_up=6)
            rpc_host = psutil.Process(servers.pids[0])

            def resume_after_the_limit(text):
                warnings.append(text)
                if text:
                    threading.Timer(0.5, rpc_host.resume).start()

            runner.on_warning = resume_after_the_limit
            rpc_host.suspend()
            assert runner.time(16, 8).tokens == 8
    finally:
        servers.close()
    assert "may have stalled" in warnings[0] and warnings[-1] == ""


def test_a_run_that_freezes_in_mid_reply_is_ended(build, tiny, monkeypatch):
    with build.runner(new_plan(tiny, Machine(host()), SETTINGS)) as runner:
        runner.load()
        hurry(monkeypatch, give_up=10)
        process = psutil.Process(runner.pids[0])
        frozen = []

        def freeze(_text):
            if not frozen:
                frozen.append(process.suspend())

        with pytest.raises(EngineError, match="no sign of work"):
            runner.chat(HELLO, 1500, on_text=freeze)
    assert not process.is_running()


def test_silent_work_is_no_stall(monkeypatch):
    monkeypatch.setattr(stalls, "_TICK_SECONDS", 0.1)
    alarms = []
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        watch = stalls.StallWatch(lambda: [busy.pid], alarms.append, lambda: alarms.append("end"))
        with watch.waiting("It", "", may_give_up=True):
            time.sleep(2)
        busy.kill()
    assert alarms == []


@pytest.mark.parametrize("command", [["run", "--prompt", "Hi"], ["bench"], ["tune"]])
def test_the_commands_tell_of_a_stalled_load(
    command, programs, tiny_path, tmp_path, monkeypatch, capsys
):
    body = 'case "$*" in *--list-devices) exec "$real" "$@";; esac; exec sleep 600'
    server = scripted_build(programs, tmp_path, body, help_edit="/--fit/d").path
    hurry(monkeypatch, give_up=10)
    assert execute([*command, str(tiny_path), "--server", server]) == 1
    told = capsys.readouterr().err
    assert "Still waiting" in told and "the run was ended" in told
