import random
from dataclasses import replace

import pytest

from layerdeck.base.errors import InputError, RefusedError
from layerdeck.base.units import GIB, MIB
from layerdeck.fit.changes import describe_changes
from layerdeck.fit.goals import fit
from layerdeck.fit.ways_out import find_ways_out
from layerdeck.hardware.machine import CPU, Device, Machine
from layerdeck.model.samples import open_sample, skeleton
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.edits import change_settings, new_plan
from layerdeck.plan.placement import place
from layerdeck.plan.plan import pairs
from layerdeck.plan.settings import Settings
from layerdeck.speed.estimate import traffic
from layerdeck.speed.prompt import prompt_seconds

MOE, DENSE, TIED = "gpt-oss-20b-MXFP4", "Llama-3.1-8B-Instruct-Q4_K_M", "Llama-3.2-1B-Instruct-Q4_0"


def start(name, context=8192, host=128, **gib):
    devices = tuple(Device(device, int(size * GIB)) for device, size in gib.items())
    machine = Machine(Device(CPU, int(host * GIB), bandwidth=80), devices)
    return new_plan(open_sample(name), machine, Settings(context=context))


def random_start(model, seed):
    rng = random.Random(seed)
    devices = tuple(
        Device(
            name,
            int(model.nbytes * rng.uniform(0.15, 0.9)),
            headroom=rng.choice((0, MIB)),
            bandwidth=rng.uniform(1, 10),
            integrated=name == "Vulkan0",
        )
        for name in rng.sample(("CUDA0", "CUDA1", "Vulkan0", "HTP0"), rng.randint(1, 3))
    )
    host = Device(CPU, int(model.nbytes * rng.uniform(0.7, 2)), headroom=MIB, bandwidth=0.5)
    settings = Settings(context=rng.choice((256, 1024)), micro_batch=rng.choice((8, 32)))
    plan = new_plan(model, Machine(host, devices), settings)
    pinned = rng.sample(model.tensors, rng.randint(0, 4))
    return replace(plan, pins=pairs({t.name: rng.choice((CPU, *plan.devices)) for t in pinned}))


@pytest.mark.parametrize("seed", range(30))
def test_fit_keeps_pins_settings_and_budgets(sizer, tiny, seed):
    before = random_start(tiny, seed)
    fitted = fit(sizer, before)
    assert fitted.figures.has_room != bool(fitted.shortfall)
    assert fitted.figures.plan.settings == before.settings
    offered = [plan for _, plan in fitted.ways_out]
    for plan in (fitted.figures.plan, *offered):
        assert plan.hand_pins == before.pins
        for name, device in before.pins:
            assert place(plan).devices[tiny.by_name[name].index] == device
    for plan in [fitted.figures.plan] if fitted.figures.has_room else offered:
        buffers = sizer.dry_run(plan).buffers
        for device in plan.machine.all:
            users = {device.name}
            if device.name == CPU:
                users |= {d.name for d in plan.listed if d.shares_host_memory}
            used = sum(buffer.total for buffer in buffers if buffer.device in users)
            assert not used or used + device.reserve <= device.capacity
    if not fitted.figures.has_room and not before.pins:
        assert not sizer.dry_run(replace(before, devices=(), shares=())).has_room


def test_unequal_gpus_are_both_filled_to_within_a_projection(sizer):
    figures = fit(sizer, start(MOE, CUDA0=6, CUDA1=3)).figures
    projection = max(t.nbytes for t in figures.plan.model.tensors if t.is_expert)
    assert all(0 <= figures.usage[name].spare < projection for name in ("CUDA0", "CUDA1"))
    assert CPU not in figures.plan.homes


def test_a_model_that_fits_whole_needs_no_rule(sizer):
    plan = fit(sizer, start(MOE, CUDA0=10, CUDA1=8)).figures.plan
    assert traffic(plan)[CPU] == 0
    assert not compile_plan(plan).overrides


def test_the_faster_gpu_takes_all_that_it_can_hold(sizer):
    plan = start(MOE, CUDA0=24, CUDA1=24)
    machine = plan.machine.with_device(Device("CUDA1", 24 * GIB, bandwidth=1800))
    assert set(fit(sizer, replace(plan, machine=machine)).figures.plan.homes) == {"CUDA1"}


def test_npu_sessions_share_the_model(sizer):
    figures = fit(sizer, start(MOE, host=24, HTP0=3, HTP1=3)).figures
    assert figures.has_room
    assert all(figures.usage[name].weights > 2 * GIB for name in ("HTP0", "HTP1"))


@pytest.mark.parametrize(("name", "gib"), [(DENSE, 4), (TIED, 1.6)])
def test_a_dense_model_fills_the_gpu(sizer, name, gib):
    figures = fit(sizer, start(name, CUDA0=gib)).figures
    assert 0 <= figures.usage["CUDA0"].spare < 50 * MIB
    assert figures.plan.cpu_experts == 0


def test_without_a_device_everything_is_on_the_cpu(sizer):
    figures = fit(sizer, start(TIED)).figures
    assert figures.has_room
    assert set(figures.plan.homes) == {CPU}


def test_a_second_fit_forgets_the_first(sizer):
    first = fit(sizer, start(MOE, CUDA0=6)).figures.plan
    second = fit(sizer, change_settings(first, context=65536))
    assert second.figures.has_room
    assert second.figures.plan == fit(sizer, start(MOE, 65536, CUDA0=6)).figures.plan
    assert f"Experts on CPU: {first.cpu_experts} → " in " ".join(second.changes)
    assert fit(sizer, second.figures.plan).changes == ()


def test_unpin_releases_the_pins(sizer):
    pinned = replace(start(TIED, CUDA0=8), pins=(("blk.0.attn_q.weight", CPU),))
    assert fit(sizer, pinned).figures.plan.pins == pinned.pins
    released = fit(sizer, pinned, unpin=True)
    assert released.figures.plan.pins == ()
    assert "Released the pins." in released.changes


def test_the_prompt_goal_trades_experts_for_a_larger_micro_batch(sizer):
    plan = start(MOE, CUDA0=6)
    generation, prompt = (fit(sizer, plan, goal).figures for goal in ("generation", "prompt"))
    assert prompt.has_room
    assert prompt.plan.context == plan.context
    assert prompt.plan.settings.micro_batch > plan.settings.micro_batch
    assert prompt_seconds(prompt.plan) < prompt_seconds(generation.plan)


def test_the_context_goal_grows_the_cache_on_the_gpu(sizer):
    figures = fit(sizer, start(TIED, 1024, CUDA0=3), "context").figures
    assert figures.has_room
    assert 32768 < figures.plan.context < figures.plan.model.trained_context
    assert CPU not in figures.plan.homes


def test_an_unknown_goal_is_refused(sizer):
    with pytest.raises(InputError, match="generation, prompt, context"):
        fit(sizer, start(TIED), "smallest")


def test_when_nothing_fits_the_ways_out_do(sizer):
    fitted = fit(sizer, start(TIED, 131072, host=2, CUDA0=3))
    assert fitted.figures.plan.context == 131072
    assert fitted.shortfall.startswith("Nothing fits")
    assert {label.split()[0] for label, _ in fitted.ways_out} >= {"Context", "KV"}
    assert all(sizer.dry_run(plan).has_room for _, plan in fitted.ways_out)


def test_weights_larger_than_the_machine_leave_no_way_out(sizer):
    fitted = fit(sizer, start(MOE, host=2, CUDA0=3))
    assert "host memory is" in fitted.shortfall
    assert fitted.ways_out == ()


def test_a_way_out_never_enlarges_the_cache(sizer):
    plan = start(TIED, 131072, host=2, CUDA0=3)
    tried = []
    miss = sizer.dry_run(plan)
    smallest = change_settings(plan, cache_k="q4_0", cache_v="q4_0")
    assert not list(find_ways_out(smallest, miss, tried.append))
    assert {attempt.settings.cache_k for attempt in tried} == {"q4_0"}


def test_a_missing_draft_stops_fit_with_the_reason(sizer, tmp_path):
    plan = change_settings(start(TIED, CUDA0=8), draft_model=str(tmp_path / "gone.gguf"))
    with pytest.raises(RefusedError, match=r"gone\.gguf"):
        fit(sizer, plan)


@pytest.mark.parametrize("shares", [(1.2,), (0.9, 0.6), (0.3, 0.8, 0.5)])
def test_a_draft_that_follows_the_split_is_left_room(sizer, tiny, tiny_path, shares):
    cards = tuple(
        Device(f"CUDA{n}", int(share * tiny.nbytes) + MIB, headroom=0, bandwidth=5)
        for n, share in enumerate(shares)
    )
    settings = Settings(context=256, micro_batch=8, draft_model=str(tiny_path))
    plan = new_plan(tiny, Machine(Device(CPU, GIB, bandwidth=0.5), cards), settings)
    figures = fit(sizer, plan).figures
    assert figures.has_room
    assert {buffer.device for buffer in figures.companions} >= set(figures.plan.homes)
    assert figures.plan.homes.count(CPU) < plan.stage_count / 2


def test_the_expert_cache_is_left_room(sizer):
    figures = fit(sizer, change_settings(start(MOE, CUDA0=8), moe_cache_mib=2048)).figures
    assert sum(b.total for b in figures.companions if b.device == "CUDA0") > GIB
    assert 0 <= figures.usage["CUDA0"].spare < 200 * MIB


def test_fit_says_when_it_reorders_or_drops_devices(sizer):
    before = start(MOE, CUDA0=8, CUDA1=8)
    swapped = replace(before, devices=("CUDA1", "CUDA0"))
    assert "Reordered the devices: CUDA1, CUDA0." in describe_changes(before, swapped)
    fitted = fit(sizer, start(MOE, CUDA0=1.05, CUDA1=24))
    assert "Left CUDA0 unused." in fitted.changes
    assert not any("Reordered" in change for change in fitted.changes)


def test_a_tied_output_that_no_device_can_run_stays_on_the_cpu(sizer):
    sample = skeleton(TIED)
    for row in sample.spec["tensors"]:
        if row[0] == "token_embd.weight":
            row[-1] = "IQ4_XS"  # Hexagon has no kernel for it.
    plan = start(TIED, 4096, HTP0=0.4)
    fitted = fit(sizer, new_plan(sample.model(), plan.machine, plan.settings))
    assert fitted.figures.has_room
    assert place(fitted.figures.plan).output == CPU
