"""The engine's own report of each tensor and each layer equals the plan."""

import os
import random

import pytest

from layerdeck.hardware.buffers import device_of
from layerdeck.hardware.machine import described, parse_device, with_loopback_devices
from layerdeck.memory.dry_run import estimate_from
from layerdeck.model.samples import open_sample, skeleton_names
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.placement import place
from layerdeck.plan.resolve import resolve
from support.plans import random_plan

MACHINES = [
    described(map(parse_device, ["CPU=512G", *devices]))
    for devices in (
        ["CUDA0=24G", "CUDA1=12G", "CUDA2=8G"],
        ["Vulkan0=16G", "Vulkan1=8G"],
        ["CUDA0=24G", "Vulkan0=8G", "HTP0=3G"],
    )
]
PLANS = int(os.environ.get("LAYERDECK_TEST_PLANS", len(MACHINES)))


def check_against_engine(sizer, plan):
    # Without shortcuts, the engine's own std::regex matches the very patterns that we export.
    report = sizer.dry_runner.run(plan, shortcuts=False)
    assert tuple(report.homes) == plan.homes
    buffers, placement = estimate_from(plan, report).tensor_buffers, place(plan)
    for tensor in plan.model.tensors:
        holders = {device_of(buffer, plan.machine) for buffer in buffers.get(tensor.name, ())}
        assert (holders or {None}) == placement.holders(tensor.index), tensor.name


@pytest.mark.parametrize("seed", range(PLANS))
@pytest.mark.parametrize("name", skeleton_names())
def test_engine_puts_everything_where_the_plan_has_it(sizer, name, seed):
    machine = MACHINES[seed % len(MACHINES)]
    rng = random.Random(f"{name} {seed}")
    check_against_engine(sizer, random_plan(open_sample(name), machine, rng))


@pytest.mark.parametrize("seed", range(3 * PLANS))
def test_resolved_plan_has_the_same_buffers_on_rpc_devices(sizer, tiny, seed):
    machine = with_loopback_devices(described([]), 2)
    plan = random_plan(tiny, machine, random.Random(seed))
    check_against_engine(sizer, plan)
    again = resolve(compile_plan(plan), tiny, machine)
    assert sizer.dry_run(again).buffers == sizer.dry_run(plan).buffers
