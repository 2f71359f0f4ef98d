"""Simulated machines for the tuner, whose true timings follow other rules than the model's."""

import math
import random
from dataclasses import dataclass, field
from types import SimpleNamespace

from layerdeck.base.units import GIB
from layerdeck.fit.levers import Scope, positions_in
from layerdeck.fit.space import Space
from layerdeck.hardware.cores import Cores
from layerdeck.hardware.machine import CPU, Device, Machine
from layerdeck.memory.sizer import Sizer
from layerdeck.model.samples import open_sample
from layerdeck.plan.edits import change_settings, new_plan, set_cpu_experts
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import Settings
from layerdeck.speed.estimate import traffic
from layerdeck.speed.experts.pools import pools_of
from layerdeck.speed.prompt import offload_threshold
from layerdeck.speed.rates import GOALS, Speeds
from layerdeck.speed.timing import Stopwatch, Timing, Workload
from layerdeck.tune.tuner.trials import Bench

CORES = Cores(12, 24)
SOUND = (
    "The compressor squeezes a gas, which warms up and sheds its heat through coils at the back."
)


def poor_start(sample: str = "gpt-oss-20b", card_gib: int = 8) -> Plan:
    cpu = Device(CPU, 96 * GIB, bandwidth=89.6)
    machine = Machine(cpu, (Device("CUDA0", card_gib * GIB, bandwidth=500),))
    plan = new_plan(
        open_sample(sample), machine, Settings(context=8192, micro_batch=128, threads=2)
    )
    return set_cpu_experts(plan, plan.model.layer_count)


@dataclass
class SimulatedBench(Bench):
    """`cache` is "wins" (a fast link and skewed routing), "loses" (neither) or anything between."""

    seed: int
    cache: str = "either"
    noise: float = 0.015
    loads: int = 0
    workload: Workload | None = field(default_factory=lambda: Workload(4096, 128))
    depth: int | None = None
    fills_micro_batch: bool = False
    cpu_prompt_speed: float = 0.0

    def __post_init__(self) -> None:
        rng = self._rng = random.Random(self.seed)
        luck = {"wins": rng.uniform(0.8, 1), "loses": rng.uniform(0, 0.1)}.get(
            self.cache, rng.random()
        )
        self._host, self._card = rng.uniform(25e9, 60e9), rng.uniform(250e9, 480e9)
        self._link, self._skew = 3e9 + 40e9 * luck, 1 + 6 * luck
        self._mapped, self._best_threads = rng.uniform(0.4, 0.95), rng.choice((6, 9, 12))
        self._lookup, self._arithmetic = rng.uniform(0, 2e-4), rng.uniform(1500, 5000)
        self.stopwatch = Stopwatch()

    def truth(self, plan: Plan) -> Speeds:
        choice, read = SimpleNamespace(**dict(positions_in(plan, CORES))), traffic(plan)
        on_cpu, on_card = read.pop(CPU), sum(read.values())
        link = self._link * (self._mapped if plan.maps_weights else 1)
        threads = choice.threads / self._best_threads
        host = self._host * (threads**0.6 if threads < 1 else threads**-0.25)
        seconds, stored = 0.003, on_cpu / plan.model.active_share
        for pool in (pool for pool in pools_of(plan) if pool.expert_slots):
            needed = len(pool.layers) * pool.experts * pool.expert_bytes * plan.model.active_share
            missed = needed * (1 - pool.held_share) ** self._skew * (1 + 0.3 * choice.cpu_share)
            seconds += missed * (1 - choice.cpu_share) / link + self._lookup * len(pool.layers)
            on_cpu += missed * choice.cpu_share - needed
            on_card += needed - missed * choice.cpu_share
        generation = 1 / (seconds + on_cpu / host + on_card / self._card)
        batch = choice.micro_batch
        return Speeds(
            generation, 1 / (stored / link / batch + (1 + batch / 30000) / self._arithmetic)
        )

    def measure(self, plan: Plan, prompts: object, by_own_fit: bool = False) -> Timing:
        self.stopwatch.check()
        self.loads += 1
        noisy = (speed * math.exp(self._rng.gauss(0, self.noise)) for speed in self.truth(plan))
        return Timing(Speeds(*noisy), (SOUND, SOUND))

    def short_prompt_speed(self, plan: Plan, tokens: int) -> float:
        self.loads += 1
        if tokens < offload_threshold(plan):
            return self.cpu_prompt_speed
        return self.truth(change_settings(plan, micro_batch=tokens)).prompt


def whole_grid(sizer: Sizer, plan: Plan) -> list[Plan]:
    """Every plan that the tuner could choose from this start."""
    return [one.plan for one in Space(sizer, plan, Scope(sizer.build, CORES)).candidates()]


def shortfall(bench: SimulatedBench, plan: Plan, grid: list[Plan], goal: str) -> tuple[float, Plan]:
    """How much slower a plan really is than the grid's best, and that best."""
    best = min(grid, key=lambda one: GOALS[goal].seconds(bench.truth(one)))
    seconds, least = (GOALS[goal].seconds(bench.truth(one)) for one in (plan, best))
    return 1 - least / seconds, best
