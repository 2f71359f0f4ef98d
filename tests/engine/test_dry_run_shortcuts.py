"""A dry run's shortcuts never change its report, and it finds what it reads in the engine's log."""

import os
import random
import re
from dataclasses import replace

import pytest

from layerdeck.base.errors import InputError
from layerdeck.base.units import GIB
from layerdeck.engine.native.shortcuts import spell_out_digits
from layerdeck.hardware import backends
from layerdeck.hardware.machine import Device, described
from layerdeck.model.samples import open_sample, skeleton_names
from layerdeck.plan.edits import new_plan
from layerdeck.plan.patterns import numbers_pattern
from layerdeck.plan.settings import Settings
from support.plans import random_plan

ROUNDS = int(os.environ.get("LAYERDECK_TEST_ROUNDS", "1"))
KINDS = [backend for backend in backends.BACKENDS if backend is not backends.CPU]
CACHES = ("f16", "f16", "f16", "bf16", "f32", "q8_0", "q4_0", "q5_1", "iq4_nl")


def machine_of(kinds):
    devices = {}
    for index, backend in enumerate(kinds):
        name = backend.prefix + (str(index) if backend.name_tail else "")
        endpoint = f"127.0.0.1:{50052 + index}" if backend is backends.RPC else ""
        devices[name] = Device(name, 24 * GIB, endpoint=endpoint)
    return described(devices.values())


def with_rarer_settings(plan, rng):
    # The engine aborts on a cache type that a device can't write, with or without shortcuts.
    writable = [
        cache
        for cache in CACHES
        if all(cache.upper() in device.backend.cache_types for device in plan.listed)
    ]
    cache = rng.choice(writable)
    settings = replace(
        plan.settings,
        cache_k=cache,
        cache_v="f16" if plan.settings.flash_attention == "off" else rng.choice((cache, "f16")),
        kv_offload=rng.random() < 0.85,
        op_offload=rng.random() < 0.85,
    )
    return replace(plan, settings=settings)


def compare(sizer, model, kinds, rng):
    """Draw plans until two have given reports. One that the engine refuses doesn't count."""
    machine = machine_of(kinds)
    compared = 0
    for _ in range(200):
        plan = with_rarer_settings(random_plan(model, machine, rng), rng)
        if len(plan.devices) < len(machine.names):
            continue
        as_fitter = rng.random() < 0.25
        try:
            expected = sizer.dry_runner.run(plan, as_fitter, shortcuts=False)
        except InputError as refusal:
            with pytest.raises(InputError, match=re.escape(str(refusal))):
                sizer.dry_runner.run(plan, as_fitter)
            continue
        assert sizer.dry_runner.run(plan, as_fitter) == expected
        compared += 1
        if compared == 2:
            return
    pytest.fail("The engine refused nearly every plan, so too few reports were compared.")


@pytest.mark.parametrize("turn", range(ROUNDS))
@pytest.mark.parametrize("backend", KINDS, ids=lambda backend: backend.title)
def test_on_every_back_end(sizer, tiny, backend, turn):
    rng = random.Random(f"{backend.title} {turn}")
    for model in (tiny, tiny, open_sample("gpt-oss-20b")):
        compare(sizer, model, [backend, *rng.sample(KINDS, rng.randint(0, 1))], rng)


@pytest.mark.parametrize("turn", range(ROUNDS))
@pytest.mark.parametrize("name", skeleton_names())
def test_on_every_sample(sizer, name, turn):
    rng = random.Random(f"{name} {turn}")
    kinds = [backends.CUDA, *rng.sample([backends.CUDA, *KINDS], rng.randint(0, 1))]
    compare(sizer, open_sample(name), kinds, rng)


@pytest.mark.parametrize("seed", range(5))
def test_spelled_out_digits_match_the_same_layers(seed):
    layers = random.Random(seed).sample(range(130), 90)
    pattern = spell_out_digits(numbers_pattern(layers))
    assert "[" not in pattern
    assert {layer for layer in range(200) if re.fullmatch(pattern, str(layer))} == set(layers)


def on_one_card(**settings):
    machine = machine_of([backends.CUDA])
    return new_plan(open_sample("gpt-oss-20b"), machine, Settings(context=4096, **settings))


@pytest.mark.parametrize(
    ("settings", "in_use"),
    [
        ({"flash_attention": "auto"}, True),
        ({"flash_attention": "on"}, True),
        ({"flash_attention": "off"}, False),
        # CUDA has no kernel for this type, which a run that assumed support has to notice.
        ({"flash_attention": "auto", "cache_k": "iq4_nl"}, False),
    ],
)
def test_flash_attention_is_read_from_the_log(sizer, settings, in_use):
    assert sizer.dry_runner.run(on_one_card(**settings)).flash_attention is in_use


def test_the_fitters_compute_buffers_are_read_from_the_log(sizer):
    report = sizer.dry_runner.run(on_one_card(), as_fitter=True)
    assert report.compute.keys() == {"CUDA0", "CUDA_Host"}


def test_the_moe_cache_is_read_from_the_log(sizer):
    plan = replace(on_one_card(moe_cache_mib=1024), cpu_experts=24)
    assert sizer.dry_runner.run(plan).moe_cache["CUDA0"] > 0
