"""A dry run's shortcuts never change its report."""

import os
import random
from dataclasses import replace
from itertools import islice

import pytest

from layerdeck.base.errors import EngineError, InputError
from layerdeck.base.units import GIB
from layerdeck.hardware import backends
from layerdeck.hardware.machine import Device, described
from layerdeck.model.samples import open_sample, skeleton_names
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


def outcome(sizer, plan, as_fitter, shortcuts):
    try:
        return sizer.dry_runner.run(plan, as_fitter, shortcuts)
    except (EngineError, InputError) as error:
        return type(error)


def compare(sizer, model, kinds, rng):
    """Two placements share their settings, so the second uses what the first run learnt."""
    machine = machine_of(kinds)
    plans = (random_plan(model, machine, rng) for _ in range(200))
    first, second = islice((p for p in plans if len(p.devices) == len(machine.names)), 2)
    cache = rng.choice(CACHES)
    settings = replace(
        first.settings,
        cache_k=cache,
        cache_v="f16" if first.settings.flash_attention == "off" else rng.choice((cache, "f16")),
        kv_offload=rng.random() < 0.85,
        op_offload=rng.random() < 0.85,
    )
    for plan in (first, second):
        plan = replace(plan, settings=settings)
        as_fitter = rng.random() < 0.25
        assert outcome(sizer, plan, as_fitter, True) == outcome(sizer, plan, as_fitter, False)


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
