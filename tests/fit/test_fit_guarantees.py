"""Fit's two promises, on seeded machines. LAYERDECK_TEST_FIT_SEEDS=N tries N of each kind."""

import os
import random
from dataclasses import replace
from itertools import combinations

import pytest

from layerdeck.base.units import GIB, MIB
from layerdeck.fit.balance import slide
from layerdeck.fit.goals import fit
from layerdeck.fit.placement import best_placement
from layerdeck.hardware.machine import CPU, Device, Machine
from layerdeck.memory.instant import instant_estimate
from layerdeck.model.samples import open_sample
from layerdeck.plan.edits import new_plan
from layerdeck.plan.settings import Settings
from layerdeck.speed.estimate import token_time

MORE_SEEDS = int(os.environ.get("LAYERDECK_TEST_FIT_SEEDS", "0"))
SAMPLES = (
    *("gpt-oss-20b-MXFP4", "gpt-oss-120b-MXFP4", "Qwen3-30B-A3B-Q4_K_M"),
    *("Llama-3.1-8B-Instruct-Q4_K_M", "Llama-3.2-1B-Instruct-Q4_0"),
)
ROUNDING = 1 + 1e-9


def seconds(figures):
    return token_time(figures.plan, figures.layer_context).total


def on_cards(name, gib, host, **settings):
    cards = tuple(Device(f"CUDA{n}", int(size * GIB)) for n, size in enumerate(gib))
    machine = Machine(Device(CPU, int(host * GIB), bandwidth=80), cards)
    return new_plan(open_sample(name), machine, Settings(**settings))


def on_subsets(plan):
    """The starting plan of each machine that has some of this one's devices, or all of them."""
    for count in range(len(plan.machine.devices) + 1):
        for devices in combinations(plan.machine.devices, count):
            machine = replace(plan.machine, devices=devices)
            yield frozenset(machine.names), new_plan(plan.model, machine, plan.settings)


def a_slider_value_fits(sizer, plan):
    """Every value gets a dry run, unless its weights alone are too large."""
    values = range(plan.model.layer_count + 1 if plan.model.is_moe else 1)
    plans = {slide(plan, value, None, balance) for value in values for balance in (False, True)}
    return any(sizer.dry_run(moved).has_room for moved in plans if instant_estimate(moved).has_room)


def check_promises(sizer, plan):
    starts = dict(on_subsets(plan))
    found = {names: best_placement(sizer, start) for names, start in starts.items()}
    for names, figures in found.items():
        if not figures.has_room:
            assert not a_slider_value_fits(sizer, starts[names]), names
        for fewer, other in found.items():
            if fewer < names and other.has_room:
                assert figures.has_room, (names, fewer)
                assert seconds(figures) <= seconds(other) * ROUNDING, (names, fewer)


def tiny_case(model, seed):
    rng = random.Random(seed)
    devices = tuple(
        Device(
            name,
            int(model.nbytes * rng.choice((0.05, 0.2, 0.5, 1)) * rng.uniform(0.5, 1.5)),
            headroom=rng.choice((0, MIB // 4)),
            bandwidth=rng.uniform(0.3, 10),
            integrated=name == "Vulkan1",
        )
        for name in rng.sample(("CUDA0", "CUDA1", "Vulkan0", "Vulkan1", "HTP0"), rng.randint(2, 3))
    )
    host = Device(CPU, int(model.nbytes * rng.uniform(0.3, 1.6)), headroom=0, bandwidth=0.5)
    settings = Settings(context=rng.choice((256, 1024)), micro_batch=rng.choice((8, 32, 128)))
    return new_plan(model, Machine(host, devices), settings)


def sample_case(seed):
    rng = random.Random(seed)
    model = open_sample(rng.choice(SAMPLES))
    devices = tuple(
        Device(
            f"CUDA{n}",
            int(rng.choice((1.2, 1.5, 2, 3, 4, 6, 8, 12, 24)) * GIB),
            bandwidth=rng.choice((0, 0, 250, 1000)),
        )
        for n in range(rng.randint(2, 3))
    )
    host = Device(CPU, int(model.nbytes * rng.uniform(0.4, 1.6)) + GIB, headroom=0, bandwidth=80)
    context, micro_batch = rng.choice((8192, 32768, 131072)), rng.choice((512, 2048))
    settings = Settings(context=context, micro_batch=micro_batch)
    return new_plan(model, Machine(host, devices), settings)


@pytest.mark.parametrize("seed", range(MORE_SEEDS or 8))
def test_the_promises_hold_for_a_tiny_model(sizer, tiny, seed):
    check_promises(sizer, tiny_case(tiny, seed))


@pytest.mark.parametrize("seed", range(MORE_SEEDS or 1))
def test_the_promises_hold_for_real_models(sizer, seed):
    check_promises(sizer, sample_case(seed))


def test_a_small_second_card_does_not_spoil_the_first(sizer):
    alone = fit(sizer, on_cards("gpt-oss-120b-MXFP4", [24], 128, context=8192))
    both = fit(sizer, on_cards("gpt-oss-120b-MXFP4", [24, 2], 128, context=8192))
    assert alone.figures.has_room
    assert both.figures.has_room
    assert seconds(both.figures) <= seconds(alone.figures) * ROUNDING


def test_a_third_card_does_not_slow_a_long_context(sizer):
    def fitted_seconds(*gib):
        plan = on_cards("gpt-oss-20b-MXFP4", gib, 128, context=131072, micro_batch=2048)
        figures = fit(sizer, plan).figures
        assert figures.has_room
        return seconds(figures)

    fewer = min(fitted_seconds(8, 3), fitted_seconds(8, 4))
    assert fitted_seconds(8, 3, 4) <= fewer * ROUNDING


def test_among_many_devices_the_useless_ones_are_left_out(sizer):
    alone = fit(sizer, on_cards("gpt-oss-20b-MXFP4", [8], 64, context=8192))
    many = fit(sizer, on_cards("gpt-oss-20b-MXFP4", [1.1] * 4 + [8], 64, context=8192))
    assert many.figures.has_room
    assert seconds(many.figures) <= seconds(alone.figures) * ROUNDING
