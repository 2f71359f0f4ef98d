import random
from dataclasses import replace

from layerdeck.hardware.machine import described, parse_device
from layerdeck.model.samples import open_sample
from layerdeck.plan.remap import with_machine, with_model
from support.plans import random_plan


def test_same_model_and_machine_change_nothing(moe, machine):
    for seed in range(20):
        plan = random_plan(moe, machine, random.Random(seed))
        assert with_model(plan, moe) == with_machine(plan, machine) == (plan, [])


def test_layers_of_a_lost_device_join_its_neighbour(two_gpus, machine):
    plan, changes = with_machine(two_gpus, machine.without("CUDA1").without("HTP0"))
    assert (plan.devices, plan.shares) == (("CUDA0",), (49,))
    assert changes == ["What was on CUDA1 is now on CUDA0."]


def test_pins_follow_their_device_to_another_back_end(one_gpu):
    plan = replace(one_gpu, pins=(("token_embd.weight", "CUDA0"),))
    moved, _ = with_machine(plan, described([parse_device("Vulkan0=16G")]))
    assert moved.pinned == {"token_embd.weight": "Vulkan0"}


def test_machine_without_devices_puts_all_on_the_cpu(two_gpus):
    assert set(with_machine(two_gpus, described([]))[0].homes) == {"CPU"}


def test_ranges_scale_to_another_depth(two_gpus):
    plan, changes = with_model(replace(two_gpus, cpu_experts=24), open_sample("Qwen3-235B"))
    assert (sum(plan.shares), plan.cpu_experts) == (95, 47)
    assert "scaled" in changes[-1]


def test_pins_follow_fused_experts_and_lost_ones_are_reported(one_gpu):
    pins = (("blk.1.ffn_up_exps.weight", "CPU"), ("blk.47.attn_q.weight", "CPU"))
    plan, changes = with_model(replace(one_gpu, pins=pins), open_sample("Qwen3.5"))
    assert plan.pinned == {"blk.1.ffn_gate_up_exps.weight": "CPU"}
    assert any("Dropped 1 pin" in change for change in changes)
