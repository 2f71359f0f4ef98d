"""Fit against a search of every placement, which shares only the price and the engine with it."""

import random
from collections import Counter
from dataclasses import replace
from itertools import combinations_with_replacement, permutations, product

import pytest

from layerdeck.base.units import GIB
from layerdeck.fit.goals import fit
from layerdeck.hardware.machine import CPU, Device, Machine
from layerdeck.model.shards import open_file
from layerdeck.plan.edits import new_plan
from layerdeck.plan.plan import pairs
from layerdeck.plan.settings import Settings
from layerdeck.speed.bandwidth import bandwidths
from layerdeck.speed.estimate import bytes_per_token, token_time
from support.tiny import write_tiny_model

PROJECTIONS = ("gate", "up", "down")
SETTINGS = Settings(context=256, micro_batch=2, slots=1, flash_attention="on")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    for layers in (2, 3):
        write_tiny_model(folder / f"{layers}.gguf", layers=layers)
    return {layers: open_file(folder / f"{layers}.gguf") for layers in (2, 3)}


def every_split(start):
    names = start.machine.names
    for count in range(len(names) + 1):
        for order in permutations(names, count):
            for shares in product(range(start.stage_count + 1), repeat=count):
                if sum(shares) <= start.stage_count:
                    yield replace(start, devices=order, shares=shares)


def choices(model, places):
    """The ways to place each movable part. A layer's expert projections are of one size."""
    yield [{"output.weight": place} for place in places]
    for layer in range(model.layer_count):
        yield [{f"blk.{layer}.ffn_{p}_shexp.weight": at for p in PROJECTIONS} for at in places]
        experts = [f"blk.{layer}.ffn_{p}_exps.weight" for p in PROJECTIONS]
        yield [
            dict(zip(experts, chosen, strict=True))
            for chosen in combinations_with_replacement(places, len(experts))
        ]


def plans_faster_than(limit, start, layer_context):
    """Branches are cut only where weights and cache alone overflow, or reading alone is slower."""
    model, speeds, reads = start.model, bandwidths(start.machine), bytes_per_token(start.model)

    def extend(split, parts, chosen, held, seconds, pins):
        held = Counter(held)
        for name, place in chosen.items():
            held[place] += model.by_name[name].nbytes
            seconds += reads[model.by_name[name].index] / speeds[place]
        if seconds >= limit or any(held[d.name] > d.capacity for d in start.machine.all):
            return
        if parts:
            for option in parts[0]:
                yield from extend(split, parts[1:], option, held, seconds, pins | option)
        elif token_time(plan := replace(split, pins=pairs(pins)), layer_context).total < limit:
            yield plan

    for split in every_split(start):
        parts = list(choices(model, (CPU, *split.devices)))
        movable = {name for options in parts for name in options[0]}
        cores = {
            tensor.name: split.homes[tensor.layer]
            for tensor in model.tensors
            if tensor.layer is not None and tensor.name not in movable
        }
        caches = Counter()
        for home, size in zip(split.homes, layer_context, strict=False):
            caches[home] += size
        yield from extend(split, parts, cores, caches, 0.0, {})


def small_instance(models, seed):
    rng = random.Random(seed)
    count = 1 + seed % 2
    model = models[3 if count == 1 else 2]
    # Bandwidths are scaled down with the model, so that reads and crossings weigh as they do.
    devices = tuple(
        Device(
            f"CUDA{n}",
            int(model.nbytes * rng.uniform(0.1, 1.0) / count),
            headroom=0,
            bandwidth=rng.uniform(2, 10),
        )
        for n in range(count)
    )
    cpu = Device(CPU, GIB, bandwidth=rng.uniform(0.3, 1))
    return new_plan(model, Machine(cpu, devices), SETTINGS)


@pytest.mark.parametrize("seed", range(40))
def test_no_placement_that_fits_is_more_than_a_percent_faster(sizer, models, seed):
    start = small_instance(models, seed)
    found = fit(sizer, start).figures
    assert found.has_room
    limit = token_time(found.plan, found.layer_context).total / 1.01
    for plan in plans_faster_than(limit, start, found.layer_context):
        assert not sizer.dry_run(plan).has_room, token_time(plan, found.layer_context).total / limit


def test_the_exhaustive_search_reaches_what_fit_finds(sizer, models):
    start = small_instance(models, 0)
    found = fit(sizer, start).figures
    limit = token_time(found.plan, found.layer_context).total * 1.0001
    plans = plans_faster_than(limit, start, found.layer_context)
    assert any(sizer.dry_run(plan).has_room for plan in plans)
