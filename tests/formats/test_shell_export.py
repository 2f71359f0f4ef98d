"""Exports for shells: read back, and run by bash."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import replace

import pytest

from layerdeck.base.errors import InputError
from layerdeck.base.units import MIB
from layerdeck.engine.builds.find import open_build
from layerdeck.engine.process.children import free_port
from layerdeck.engine.runners.loopback import LoopbackServers
from layerdeck.formats.importing import read_import
from layerdeck.formats.llamacpp.applying import apply_flags
from layerdeck.formats.llamacpp.arguments import server_arguments
from layerdeck.formats.llamacpp.dialect import Dialect
from layerdeck.formats.shells.cmd import split_windows
from layerdeck.formats.targets.shell import one_line, to_args, to_bash, to_cmd, to_powershell
from layerdeck.hardware.buffers import PARTS
from layerdeck.hardware.machine import Machine, described, host, parse_device, with_loopback_devices
from layerdeck.model.samples import open_sample
from layerdeck.model.shards import open_file
from layerdeck.plan.placement import place
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import Settings
from support.exports import read_log
from support.plans import random_plan

WRITERS = {
    "args": lambda plan: to_args(plan).text,
    "bash": lambda plan: to_bash(plan).text,
    "powershell": lambda plan: to_powershell(plan).text,
    "cmd": lambda plan: to_cmd(plan).text,
    "line": one_line,
    "windows line": lambda plan: one_line(plan, windows=True),
}
HOSTILE = [
    "/m/two words; #1 & (x) | y > z.gguf",
    '/m/it\'s "quoted" \\" `id`.gguf',
    "/m/$HOME $(id) %PATH% 100% ^a !b!.gguf",
    "/m/\u6a21\u578b \u2018a\u2019 \u201cb\u201d \u2013c.gguf",
    "\\\\host\\my share\\",
    "/m/a\n> b ^\n-c 1\r\n.gguf",
]
needs_bash = pytest.mark.skipif(
    sys.platform == "win32" or not shutil.which("bash"), reason="needs a POSIX bash"
)


def machine_of(*devices):
    return described(map(parse_device, ["CPU=128G", *devices]))


def read_back(text, plan):
    (candidate,) = read_import(text)
    assert not candidate.flags.repairs
    return apply_flags([candidate.flags], plan.model, plan.machine).plan


@pytest.mark.parametrize("seed", range(12))
def test_a_plan_survives_every_shell(tiny, sizer, seed):
    model = tiny if seed % 3 else open_sample("Qwen3-30B")
    plan = random_plan(model, machine_of("CUDA0=24G", "CUDA1=12G", "HTP0=3G"), random.Random(seed))
    for name, write in WRITERS.items():
        back = read_back(write(plan), plan)
        assert (place(back).devices, back.homes) == (place(plan).devices, plan.homes), name
        assert sizer.dry_run(back).buffers == sizer.dry_run(plan).buffers, name


def named(model, text):
    return Plan(model.renamed(path=text), machine_of(), settings=Settings(alias=text))


@pytest.mark.parametrize("path", HOSTILE)
@pytest.mark.parametrize("name", WRITERS)
def test_a_hostile_path_is_read_back_or_refused(tiny, name, path):
    plan = named(tiny, path)
    if name == "cmd" and "\n" in path:
        with pytest.raises(InputError, match="line break"):
            to_cmd(plan)
        return
    (candidate,) = read_import(WRITERS[name](plan))
    assert (candidate.flags.model, candidate.flags.settings["alias"]) == (path, path)


def test_a_windows_argument_may_start_with_a_doubled_quote():
    assert split_windows('"""a" b') == ['"a', "b"]


def test_the_windows_shells_get_their_own_escapes(tiny):
    plan = replace(named(tiny, "D:\\\u6a21 100% it's ^!.gguf"), env=(("GGML_X", "a&b"),))
    batch = to_cmd(plan).text
    assert batch.startswith("@echo off\r\nsetlocal DisableDelayedExpansion\r\nchcp 65001")
    assert '-m "D:\\\u6a21 100%% it\'s ^!.gguf" ^\r\n' in batch
    script = to_powershell(plan).text
    assert "-m 'D:\\\u6a21 100% it''s ^!.gguf' `\n" in script
    for text in (batch, script, one_line(plan, windows=True)):
        assert read_import(text)[0].flags.env == {"GGML_X": "a&b"}
    with pytest.raises(InputError, match="8191"):
        to_cmd(named(tiny, "x" * 5000))


@needs_bash
@pytest.mark.parametrize("path", HOSTILE)
def test_bash_hands_a_hostile_path_over_unchanged(tiny, tmp_path, path):
    program = tmp_path / "print arguments"
    program.write_text('#!/bin/sh\nprintf "%s\\0" "$GGML_X" "$@"\n')
    program.chmod(0o700)
    plan = replace(named(tiny, path), env=(("GGML_X", path),))
    script = to_bash(plan, Dialect(path=str(program))).text
    printed = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    assert printed.decode().split("\0")[:-1] == [path, *json.loads(to_args(plan).text)]


def load_with_bash(plan, folder):
    """Run the export until the server has loaded, and return its log."""
    plan = replace(plan, passthrough=("--port", str(free_port()), "--no-warmup", "-v"))
    exported = to_bash(plan, open_build(folder).dialect)
    lines = []
    with subprocess.Popen(
        ["bash", "-c", exported.text],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as server:
        watchdog = threading.Timer(120, os.killpg, (server.pid, 9))
        watchdog.start()
        for line in server.stdout:
            lines.append(line)
            if "model loaded" in line:
                os.killpg(server.pid, 9)
                break
        watchdog.cancel()
    assert "model loaded" in lines[-1], "".join(lines[-20:])
    return "".join(lines)


def split_plan(model, machine):
    stages = model.layer_count + 1
    return Plan(
        model,
        machine,
        machine.names,
        (stages // 2, stages // 4),
        cpu_experts=model.layer_count // 2,
        pins=(("blk.0.attn_q.weight", machine.names[1]),),
        settings=Settings(context=1024, flash_attention="off", repack=False, slots=1, threads=1),
    )


def assert_planned_buffers(plan, log, sizer, parts):
    measured, planned = (
        {(b.name, part): getattr(b, part) for b in buffers for part in parts}
        for buffers in (read_log(log, plan.machine), sizer.dry_run(plan).buffers)
    )
    for key in measured | planned:
        assert abs(measured.get(key, 0) - planned.get(key, 0)) <= MIB, (key, measured, planned)


@needs_bash
def test_the_pinned_server_loads_the_plan_on_two_rpc_devices(tiny, programs, sizer):
    plan = split_plan(tiny, with_loopback_devices(Machine(host()), 2))
    with closing(LoopbackServers()) as servers:
        plan = servers.start(plan)
        log = load_with_bash(plan, programs)
    assert_planned_buffers(plan, log, sizer, PARTS)


@needs_bash
def test_another_build_loads_the_plan_on_two_vulkan_devices(trained_path, vulkan_programs, sizer):
    plan = split_plan(open_file(trained_path), machine_of("Vulkan0=4G", "Vulkan1=4G"))
    # Older builds log a mapped buffer as the whole span from its first tensor to its last.
    unmapped = replace(plan.settings, load_mode="none")
    plan = replace(plan, settings=unmapped, env=(("GGML_VK_VISIBLE_DEVICES", "0,0"),))
    log = load_with_bash(plan, vulkan_programs)
    # Compute buffers belong to the build's own graph, so only the placement's sizes must agree.
    assert_planned_buffers(plan, log, sizer, ("weights", "context"))


@needs_bash
def test_an_old_build_accepts_its_dialect(trained_path, old_programs):
    settings = Settings(context=1024, flash_attention="on", load_mode="none", threads=1)
    plan = Plan(open_file(trained_path), machine_of(), cpu_experts=2, settings=settings)
    assert re.search(r"flash_attn += 1", load_with_bash(plan, old_programs))


def test_the_older_layer_count_leaves_out_the_output():
    model = open_sample("Qwen3-30B")
    plan = Plan(model, machine_of("CUDA0=24G", "CUDA1=12G"), ("CUDA0", "CUDA1"), (10, 6))
    groups = dict(g for g in server_arguments(plan, Dialect(False, False)).groups if len(g) == 2)
    assert int(groups["-ngl"]) == sum(home != "CPU" for home in plan.homes[:-1])
    assert groups["-ts"] == "10,5"
    pattern, buffer = groups["-ot"].split("=")
    moved = {tensor.name for tensor in model.tensors if re.search(pattern, tensor.name)}
    assert (moved, buffer) == ({"output.weight", "output_norm.weight"}, "CUDA1")
