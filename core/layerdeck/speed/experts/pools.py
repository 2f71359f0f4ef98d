"""How the engine divides a plan's expert cache among its devices and layers.

Mirrors llama-moe-cache.cpp: impl, llama_moe_cache_*
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from layerdeck.base.units import MIB, round_up
from layerdeck.hardware.machine import CPU
from layerdeck.model.model import Model, Tensor
from layerdeck.plan.placement import place
from layerdeck.plan.plan import Plan

_MOST_ZERO_SLOTS = 64


class Pool(NamedTuple):
    """The layers of one device whose experts have the same types and shapes share one pool."""

    device: str
    layers: tuple[int, ...]
    experts: int  # in each layer
    expert_bytes: int  # of one, with all its projections
    expert_slots: int  # the experts that it holds at once

    @property
    def held_share(self) -> float:
        return self.expert_slots / (len(self.layers) * self.experts)


@lru_cache(8)
def expert_weights(model: Model) -> dict[int, tuple[Tensor, ...]]:
    """By layer. Biases and scales are never cached."""
    found = {
        layer: tuple(t for t in tensors if t.is_expert and len(t.shape) == 3 and not t.unused)
        for layer, tensors in enumerate(model.layers[: model.trunk_layer_count])
    }
    return {layer: weights for layer, weights in found.items() if weights}


def experts_per_token(model: Model) -> int:
    return max(round(model.active_share * model.expert_count), 1)


def _homes_on_gpus(plan: Plan) -> Iterable[tuple[int, set[str | None]]]:
    """Each MoE layer whose home is a GPU, with the devices that hold its experts."""
    devices = place(plan).devices
    gpus = {device.name for device in plan.listed if device.kind == "gpu"}
    for layer, weights in expert_weights(plan.model).items():
        if plan.homes[layer] in gpus and plan.split_mode != "tensor":
            yield layer, {devices[tensor.index] for tensor in weights}


def cacheable_layers(plan: Plan) -> dict[int, str]:
    """The layers that the engine would cache, each with the device that does it."""
    return {layer: plan.homes[layer] for layer, held in _homes_on_gpus(plan) if held == {CPU}}


def split_layers(plan: Plan) -> list[int]:
    """Those with only some of their projections on the CPU, which the cache passes over."""
    return [layer for layer, held in _homes_on_gpus(plan) if CPU in held and len(held) > 1]


def cacheable_bytes(plan: Plan) -> int:
    weights = expert_weights(plan.model)
    return sum(tensor.nbytes for layer in cacheable_layers(plan) for tensor in weights[layer])


def budget_shares(plan: Plan) -> dict[str, float]:
    """The cache is divided like the layers, among the devices that have something to cache."""
    caching = set(cacheable_layers(plan).values())
    shares = {d: share for d, share in zip(plan.devices, plan.shares, strict=True) if d in caching}
    return {name: share / sum(shares.values()) for name, share in shares.items()}


def _expert_slots_in(
    budget: int, sizes: list[int], most: int, spare_slots: int, alignment: int
) -> int:
    """`sizes` are the bytes of one expert in each projection."""
    slots = min(budget // max(sum(sizes), 1) - spare_slots, most)
    while slots > 0 and sum(round_up(n * (slots + spare_slots), alignment) for n in sizes) > budget:
        slots -= 1
    return max(slots, 0)


def _pools(
    model: Model, homes: dict[int, str], budgets: dict[str, float], cpu_share: float, alignment: int
) -> list[Pool]:
    weights, used = expert_weights(model), experts_per_token(model)
    alike: dict[object, list[int]] = defaultdict(list)
    on_device: Counter[str] = Counter()
    for layer, device in homes.items():
        alike[device, *((t.stem, t.type.name, t.shape) for t in weights[layer])].append(layer)
        on_device[device] += sum(tensor.nbytes for tensor in weights[layer])
    # The engine keeps one slot empty, and more of them for the misses that go to the CPU.
    spare_slots = 1 + (min(used, _MOST_ZERO_SLOTS) if cpu_share > 0 else 0)
    pools = []
    for layers in alike.values():
        device, tensors = homes[layers[0]], weights[layers[0]]
        experts = max(tensors[0].shape[2], 1)
        sizes = [tensor.nbytes // experts for tensor in tensors]
        most = len(layers) * experts
        budget = int(budgets[device] * most * sum(sizes) / max(on_device[device], 1))
        slots = _expert_slots_in(budget, sizes, most, spare_slots, alignment)
        pools.append(
            Pool(device, tuple(layers), experts, sum(sizes), slots if slots >= used else 0)
        )
    return pools


@lru_cache(16)
def pools_of(plan: Plan, mib: int | None = None) -> list[Pool]:
    """At the plan's own size or another. A pool that is too small for one token is empty."""
    size = (plan.settings.moe_cache_mib if mib is None else mib) * MIB
    budgets = {name: size * share for name, share in budget_shares(plan).items()}
    alignment = max((plan.machine[name].backend.alignment for name in budgets), default=1)
    share = plan.settings.moe_cache_cpu_share
    return _pools(plan.model, cacheable_layers(plan), budgets, share, alignment)


def pools_on_one_gpu(model: Model, mib: int, cpu_share: float) -> list[Pool]:
    """As if every layer were at home on one GPU, with all of its experts on the CPU."""
    return _pools(
        model, dict.fromkeys(expert_weights(model), "GPU"), {"GPU": mib * MIB}, cpu_share, 1
    )
