"""Planned memory equals what llama.cpp reports: posted logs, its own fitter, and real loads."""

import sys
from contextlib import closing
from pathlib import Path

import pytest

from layerdeck.engine.runners.loopback import LoopbackServers
from layerdeck.memory.sizer import Sizer
from layerdeck.model.shards import open_file
from support.skeletons import write_skeleton

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))

import accuracy_fitter
import accuracy_logs
import accuracy_vulkan

LOGS = {log.name: log for log in accuracy_logs.posted_logs()}


def comparisons(name, folder, sizer):
    log = LOGS[name]
    return list(accuracy_logs.compare(log, accuracy_logs.posted_plan(log, folder), sizer))


@pytest.mark.parametrize("name", LOGS)
def test_weights_and_caches_match_a_posted_log(name, tmp_path, sizer):
    rows = [row for row in comparisons(name, tmp_path, sizer) if row.part != "compute"]
    assert rows
    assert [row for row in rows if not row.within] == []


@pytest.mark.parametrize("name", [name for name in LOGS if name.startswith("Qwen3 235B")])
def test_compute_holds_the_experts_staged_from_the_host(name, tmp_path, sizer):
    (compute,) = (row for row in comparisons(name, tmp_path, sizer) if row.part == "compute")
    assert compute.within, compute


@pytest.mark.parametrize("name", ["gpt-oss-20b", "Qwen3.5-35B", "Llama-3.2-1B"])
def test_rpc_devices_equal_the_engines_own_fitter(name, programs, tmp_path):
    model = open_file(write_skeleton(name, tmp_path, full_tokenizer=False))
    with closing(LoopbackServers()) as servers, Sizer(as_fitter=True) as sizer:
        for plan in accuracy_fitter.rpc_plans(model, servers.serve(3, threads=1), 3):
            theirs = accuracy_fitter.fitter_figures(plan, programs)
            assert theirs
            assert accuracy_fitter.planned_figures(plan, sizer) == theirs


def test_vulkan_devices_match_a_real_load(trained_path, vulkan_programs, sizer):
    plan = accuracy_vulkan.vulkan_plan(trained_path, "-ngl 14 -ts 1,1 -ncmoe 13 -c 4096")
    sizes = accuracy_vulkan.compare(plan, vulkan_programs, sizer)
    assert list(sizes) == ["Vulkan0", "Vulkan1"]
    for parts in sizes.values():
        for ours, real in (parts["weights"], parts["context"]):
            assert real > 0
            assert ours == pytest.approx(real, abs=1)
