from dataclasses import replace

import pytest

from layerdeck.base.units import GIB
from layerdeck.hardware.machine import CPU, Device, Machine
from layerdeck.plan.edits import new_plan
from layerdeck.tune.speed.estimate import Calibration, calibrate, token_time, traffic


@pytest.fixture
def plan(tiny):
    card = Device("CUDA0", 8 * GIB, bandwidth=9)
    return new_plan(tiny, Machine(Device(CPU, GIB, bandwidth=0.8), (card,)))


def test_experts_count_by_their_active_share(plan):
    experts = sum(tensor.nbytes for tensor in plan.model.layers[0] if tensor.is_expert)
    assert traffic(plan)[CPU] == 0
    assert traffic(replace(plan, cpu_experts=1))[CPU] == experts * 2 / 8


def test_two_runs_calibrate_the_points_between(plan):
    times = [token_time(replace(plan, cpu_experts=n)) for n in (0, 4, 8)]
    real = [1 / (3 * time.host + 1.2 * time.rest) for time in times]
    speed = calibrate([(times[0], real[0]), (times[2], real[2])]).speed(times[1])
    assert speed.likely == pytest.approx(real[1])
    assert speed.low < speed.likely < speed.high
    assert "calibrated estimate" in str(speed)


def test_one_run_is_matched_and_a_failed_one_is_ignored(plan):
    time = token_time(replace(plan, cpu_experts=4))
    assert calibrate([(time, 20.0)]).speed(time).likely == pytest.approx(20)
    assert calibrate([(time, 0.0)]) == Calibration()
