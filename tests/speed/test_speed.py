from dataclasses import replace

import pytest

from layerdeck.base.units import GIB
from layerdeck.hardware.machine import CPU, Device, Machine
from layerdeck.plan.edits import change_settings, new_plan
from layerdeck.speed.estimate import Calibration, breakdown, calibrate, token_time, traffic
from layerdeck.speed.experts.guess import CacheUse
from layerdeck.speed.prompt import prompt_seconds
from support.simulated import poor_start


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


def test_depth_a_quantized_cache_and_missed_experts_cost_time(sizer):
    plan = change_settings(poor_start(), context=32768)

    def seconds(depth=0, hits=None, **settings):
        changed = change_settings(plan, **settings)
        use = None if hits is None else CacheUse(hits, 0, hits, hits)
        return breakdown(
            changed, sizer.dry_run(changed).layer_context, depth=depth, use=use
        ).time.total

    assert seconds() < seconds(32768) < seconds(32768, cache_k="q8_0", cache_v="q8_0")
    assert seconds(hits=0.9, moe_cache_mib=3000) < seconds() < seconds(hits=0.3, moe_cache_mib=3000)
    assert seconds(hits=0.7, moe_cache_mib=3000, load_mode="none") < seconds(
        hits=0.7, moe_cache_mib=3000
    )


def test_prompts_gain_from_the_micro_batch_and_pinned_memory():
    plan = change_settings(poor_start(), micro_batch=512)
    larger, pinned = (
        change_settings(plan, micro_batch=4096),
        change_settings(plan, load_mode="none"),
    )
    assert prompt_seconds(larger) < prompt_seconds(pinned) < prompt_seconds(plan)
