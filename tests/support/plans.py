"""Seeded random plans that reach every part of a placement."""

import random
from itertools import pairwise

from layerdeck.hardware.machine import CPU, Machine
from layerdeck.model.model import Model, Tensor
from layerdeck.model.roles import Role
from layerdeck.plan.placement import can_run
from layerdeck.plan.plan import Plan, pairs
from layerdeck.plan.settings import Settings


def _shares(stages: int, count: int, rng: random.Random) -> tuple[int, ...]:
    if not count:
        return ()
    offloaded = rng.choice((stages, stages, rng.randint(0, stages), rng.randint(0, stages)))
    cuts = [
        rng.randint(0, offloaded) if rng.random() < 0.75 else rng.choice((0, offloaded))
        for _ in range(count - 1)
    ]
    return tuple(end - start for start, end in pairwise([0, *sorted(cuts), offloaded]))


def _group(model: Model, rng: random.Random) -> list[Tensor]:
    """One tensor, something outside the layers, or a range of layers times some roles."""
    draw = rng.random()
    if draw < 0.2:
        return [rng.choice(model.tensors)]
    if draw < 0.4:
        role = rng.choice((Role.EMBEDDINGS, Role.OUTPUT))
        return [tensor for tensor in model.tensors if tensor.role is role]
    first, last = sorted(rng.randrange(model.layer_count) for _ in range(2))
    tensors = [tensor for layer in model.layers[first : last + 1] for tensor in layer]
    roles = list(dict.fromkeys(tensor.role for tensor in tensors))
    if draw < 0.9:
        roles = rng.sample(roles, min(rng.randint(1, 3), len(roles)))
    return [tensor for tensor in tensors if tensor.role in roles]


def _settings(rng: random.Random) -> Settings:
    flash_attention = rng.choice(("auto", "on", "off"))
    cache = rng.choice(("f16", "q8_0")) if flash_attention == "on" else "f16"
    return Settings(
        context=rng.choice((1024, 2048, 4096)),
        micro_batch=rng.choice((128, 256, 512)),
        cache_k=cache,
        cache_v=cache,
        flash_attention=flash_attention,
        slots=rng.choice((0, 1, 2)),
    )


def random_plan(model: Model, machine: Machine, rng: random.Random) -> Plan:
    """A plan that the engine loads, so nothing is pinned where its type can't run."""
    most = len(machine.names)
    devices = tuple(rng.sample(machine.names, max(rng.randint(0, most), rng.randint(0, most))))
    pins: dict[str, str] = {}
    for _ in range(rng.choice((0, 1, 2, 4))):
        device = machine[rng.choice((CPU, *devices))]
        for tensor in _group(model, rng):
            if not tensor.unused and can_run(device.backend, tensor):
                pins[tensor.name] = device.name
    return Plan(
        model,
        machine,
        devices,
        _shares(model.layer_count + 1, len(devices), rng),
        cpu_experts=rng.randint(0, model.layer_count) if model.is_moe and rng.random() < 0.6 else 0,
        pins=pairs(pins),
        pipelining=len(devices) < 2 or rng.random() < 0.8,
        settings=_settings(rng),
    )
