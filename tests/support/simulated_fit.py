"""Fit on simulated computers, whose true timings follow other rules than the estimate's."""

import math
import os
import random
import tempfile
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from layerdeck.base.cancel import never_cancelled
from layerdeck.base.units import GIB
from layerdeck.fit.goals import DEFAULT_GOAL, fit
from layerdeck.fit.levers import Scope
from layerdeck.fit.space import Space
from layerdeck.hardware.cores import Cores
from layerdeck.hardware.machine import CPU, Device, Machine
from layerdeck.memory.figures import Estimate
from layerdeck.memory.sizer import Sizer
from layerdeck.model.model import Model
from layerdeck.model.samples import open_sample
from layerdeck.plan.edits import new_plan
from layerdeck.plan.placement import place
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import Settings
from layerdeck.speed.costs import FITTED
from layerdeck.speed.estimate import traffic, typical_depth
from layerdeck.speed.experts import pools
from layerdeck.speed.experts.guess import CacheUse
from layerdeck.speed.experts.replay import Cache, replay
from layerdeck.speed.experts.trace import Trace, save_trace
from layerdeck.speed.rates import REQUEST, Speeds

# A sample, its card's GiB and the context.
SETUPS = (
    ("gpt-oss-20b", 8, 16384),
    ("Qwen3-30B", 8, 8192),
    ("Qwen3-30B", 12, 32768),
    ("Qwen3.5-35B", 16, 32768),
    ("gpt-oss-120b", 24, 32768),
)
ZIPF_EXPONENTS = (0.0, 0.5, 1.0, 1.5)  # of the experts' popularity, from flat to skewed
_TOKENS = 400


@cache
def _trace(model: Model, exponent: float, seed: int) -> Trace:
    """Another seed gives other tokens with the same popular experts."""
    layers, experts = tuple(pools.expert_weights(model)), model.expert_count
    popularity = -exponent * np.log(np.arange(1, experts + 1))
    scores = popularity + np.random.default_rng(seed).gumbel(size=(_TOKENS, len(layers), experts))
    routes = np.argsort(-scores)[..., : pools.experts_per_token(model)]
    return Trace(layers, experts, routes.astype(np.uint16))


@cache
def _true_use(
    model: Model, exponent: float, held: tuple[pools.Pool, ...], share: float
) -> CacheUse:
    (use,) = replay(_trace(model, exponent, 1), [Cache(held, share)], never_cancelled)
    assert use
    return use


@dataclass
class Computer:
    seed: int

    def __post_init__(self) -> None:
        rng = self._rng = random.Random(self.seed)
        self.setup = SETUPS[self.seed % len(SETUPS)]
        self.exponent = rng.choice(ZIPF_EXPONENTS)
        self.ram, self.vram = rng.choice((42.6, 51.2, 76.8, 96, 200)), rng.uniform(280, 1800)
        self.host, self.card = self.ram * rng.uniform(0.4, 0.75), self.vram * rng.uniform(0.6, 0.9)
        self.link = math.exp(rng.uniform(math.log(3), math.log(55)))
        self.mapped_link = min(self.link * rng.uniform(0.5, 0.95), rng.uniform(4, 14))
        self.knows_its_slot = rng.random() < 0.5
        self.layer, self.crossing = rng.uniform(50e-6, 180e-6), rng.uniform(15e-6, 70e-6)
        self.lookup, self.upload_start = rng.uniform(0, 50e-6), rng.uniform(5e-6, 25e-6)
        self.operations = min(self.vram, 1200) * 1e9 * rng.uniform(40, 130)

    def _plan(self, ram: float, **card: Any) -> Plan:
        sample, gib, context = self.setup
        cuda = Device("CUDA0", gib * GIB, bandwidth=self.vram, **card)
        machine = Machine(Device(CPU, 128 * GIB, bandwidth=ram), (cuda,))
        return new_plan(_model(sample), machine, Settings(context=context))

    def described(self) -> Plan:
        """The link is unknown, or is that of the slot, which promises more than it gives."""
        link = self.link * self._rng.uniform(0.95, 1.3) if self.knows_its_slot else 0.0
        return self._plan(self.ram, link=link)

    def probed(self) -> Plan:
        def noisy(value: float) -> float:
            return value * math.exp(self._rng.gauss(0, 0.05))

        return self._plan(
            noisy(self.host) * FITTED.host_slowdown,
            link=noisy(self.link),
            mapped_link=noisy(self.mapped_link),
            layer_microseconds=noisy(self.layer) * 1e6,
        )

    def speeds(self, sized: Estimate) -> Speeds:
        plan, model = sized.plan, sized.plan.model
        read = traffic(plan, sized.layer_context, typical_depth(plan))
        on_cpu, on_card = read.pop(CPU), sum(read.values())
        link = 1e9 * (self.mapped_link if plan.maps_weights else self.link)
        held = [model.tensors[index] for index in place(plan).held.get(CPU, ())]
        uploaded = sum(tensor.nbytes for tensor in held if tensor.layer is not None)
        cpu_layers = len({tensor.layer for tensor in held} - {None})
        seconds = model.layer_count * self.layer + 2 * cpu_layers * self.crossing
        if cached := tuple(pool for pool in pools.pools_of(plan) if pool.expert_slots):
            share = plan.settings.moe_cache_cpu_share
            use = _true_use(model, self.exponent, cached, share)
            for pool in cached:
                lookups = len(pool.layers) * pools.experts_per_token(model)
                seconds += lookups * use.uploaded * (pool.expert_bytes / link + self.upload_start)
                seconds += len(pool.layers) * (self.lookup - (0 if share else self.crossing))
                on_cpu -= lookups * pool.expert_bytes * (1 - use.on_cpu)
                on_card += lookups * pool.expert_bytes * (1 - use.on_cpu)
        seconds += on_cpu / self.host / 1e9 + on_card / self.card / 1e9
        # A request's prompt fills no more of a micro-batch than it has tokens.
        batches = math.ceil(REQUEST.prompt_tokens / plan.settings.micro_batch)
        used = 1 - 0.15 * self.exponent * math.sqrt(batches / 4)
        active = sum(
            math.prod(t.shape) * (model.active_share if t.is_expert else 1)
            for layer in model.layers
            for t in layer
        )
        uploads = batches * uploaded * used / link / REQUEST.prompt_tokens
        return Speeds(1 / seconds, 1 / (uploads + 2 * active / self.operations))


_model = cache(open_sample)


@cache
def _grid(sizer: Sizer, setup: int) -> tuple[Estimate, list[Estimate]]:
    """The plan of llama.cpp's --fit, which fills the card, and all that the tuner could choose."""
    start = Computer(setup).described()
    space = Space(sizer, start, Scope(sizer.build, Cores(1, 1)))
    points = [one.sized for one in space.candidates() if one.sized.has_room]
    return fit(sizer, start).figures, points


class Outcome(NamedTuple):
    """Each is the time of a request, over that of the best plan for this computer."""

    own_fit: float
    plain: float
    informed: float  # with the probe and a trace
    best_has_cache: bool


def outcome(seed: int, sizer: Sizer) -> Outcome:
    computer = Computer(seed)
    own_fit, points = _grid(sizer, seed % len(SETUPS))
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, LAYERDECK_HOME=home):
        plain = fit(sizer, computer.described(), DEFAULT_GOAL).figures
        model = plain.plan.model
        save_trace(model, _trace(model, computer.exponent, 2))
        informed = fit(sizer, computer.probed(), DEFAULT_GOAL).figures

    def seconds(sized: Estimate) -> float:
        return REQUEST.seconds(computer.speeds(sized))

    best = min((*points, plain, informed), key=seconds)
    times = [seconds(sized) / seconds(best) for sized in (own_fit, plain, informed)]
    return Outcome(times[0], times[1], times[2], bool(best.plan.settings.moe_cache_mib))
