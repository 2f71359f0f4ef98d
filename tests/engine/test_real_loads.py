"""Random plans, really loaded over the CPU and two loopback RPC devices."""

import random
import re
from dataclasses import replace

import pytest

from layerdeck.base.units import MIB
from layerdeck.engine.runners.embedded import EmbeddedRunner
from layerdeck.hardware.buffers import PARTS
from layerdeck.hardware.machine import CPU, Machine, host, with_loopback_devices
from layerdeck.model.shards import open_file
from layerdeck.plan.placement import place
from layerdeck.plan.plan import Plan
from support.plans import random_plan

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def seeded_plan(model, seed):
    plan = random_plan(model, with_loopback_devices(Machine(host()), 2), random.Random(seed))
    return replace(plan, settings=replace(plan.settings, repack=False, threads=1))


def check_placement(plan, log):
    # The engine numbers RPC devices as it meets them, and lists them in the plan's order.
    used = re.findall(r"using device (\S+) \((\S+)\)", log)
    names = {CPU: CPU}
    for (name, endpoint), planned in zip(used, plan.devices, strict=True):
        names[name] = names[f"RPC0[{endpoint}]"] = planned
    homes = re.findall(r"layer +\d+ assigned to device (\w+)", log)
    assert tuple(names[home] for home in homes) == plan.homes
    overridden = dict(re.findall(r"tensor (\S+) .* overridden to (\S+)", log))
    for tensor, planned in zip(plan.model.tensors, place(plan).devices, strict=True):
        if tensor.name in overridden:
            assert names[overridden[tensor.name]] == planned, tensor.name
        elif tensor.layer is not None:
            assert names[homes[tensor.layer]] == planned, tensor.name


def sizes(buffers):
    return {(buffer.name, part): getattr(buffer, part) for buffer in buffers for part in PARTS}


def run_and_check(plan, sizer):
    lines = []
    with EmbeddedRunner(plan, lines.append) as runner:
        runner.load()
        text = runner.chat(QUESTION, 10).text
        measured = sizes(runner.buffers)
    check_placement(plan, "\n".join(lines))
    planned = sizes(sizer.dry_run(plan).buffers)
    for key in planned | measured:
        assert abs(measured.get(key, 0) - planned.get(key, 0)) <= MIB, key
    with EmbeddedRunner(Plan(plan.model, plan.machine, settings=plan.settings)) as runner:
        runner.load()
        assert text == runner.chat(QUESTION, 10).text
    return text


@pytest.mark.parametrize("seed", range(6))
def test_the_tiny_model_runs_as_planned(tiny, sizer, seed):
    assert run_and_check(seeded_plan(tiny, seed), sizer)


@pytest.mark.parametrize("seed", [0, 5])
def test_a_trained_model_runs_as_planned(trained_path, sizer, seed):
    assert "Paris" in run_and_check(seeded_plan(open_file(trained_path), seed), sizer)
