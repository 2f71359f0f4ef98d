import random

import pytest

from layerdeck.base.units import GIB, MIB
from layerdeck.explain.explanation import explain
from layerdeck.formats.llamacpp.server_log.starts import read_server_log
from layerdeck.hardware.machine import CPU, Device, Machine
from layerdeck.plan.compile import compile_plan
from layerdeck.workflows.assemble import Request
from support.logs import crash

HOST = Machine(Device(CPU, 128 * GIB))


def explained(sizer, crashed, lines):
    log = read_server_log("\n".join(lines))
    request = Request(crashed.plan.model.source, machine=HOST)
    return log and explain(log, request, sizer, lambda: HOST)


def assert_it_agrees_with_the_log(told, crashed, is_cut):
    device = crashed.device
    assert told.free.get(device, crashed.free) == crashed.free
    assert not told.shortage or told.shortage.device in (device, "")
    if told.rebuilt:
        assert told.rebuilt.plan.context == crashed.plan.context
    if told.nearest and told.shortage:
        remedy = told.nearest.figures
        assert compile_plan(remedy.plan) != compile_plan(crashed.plan)
        assert remedy.usage[device].used < crashed.least_needed + (0 if is_cut else MIB)
        assert remedy.usage[device].used <= crashed.free or device not in told.free
    if told.shortage and told.shortage.asked is None and not is_cut:
        assert not any("too much" in note.text for note in told.all_notes)


@pytest.mark.parametrize("seed", range(40))
def test_no_remedy_is_the_plan_that_failed_and_no_figure_contradicts_the_log(sizer, seed):
    crashed, rng = crash(seed, sizer), random.Random(seed)
    whole = explained(sizer, crashed, [crashed.command, *crashed.lines])
    assert whole.nearest and whole.shortage.device == crashed.device
    assert_it_agrees_with_the_log(whole, crashed, is_cut=False)
    for command in ([crashed.command], []):
        first, last = sorted(rng.sample(range(len(crashed.lines) + 1), 2))
        for lines in (crashed.lines, crashed.lines[first:], crashed.lines[:last]):
            if told := explained(sizer, crashed, [*command, *lines]):
                assert_it_agrees_with_the_log(told, crashed, lines != crashed.lines)
                assert told.nearest or len(told.headline) > 1  # It says what it needs.
