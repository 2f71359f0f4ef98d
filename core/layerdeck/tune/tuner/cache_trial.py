"""Settles by two loads whether the expert cache that Fit was in doubt about is faster."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from layerdeck.base.errors import EngineError
from layerdeck.engine.runners.base import ignore
from layerdeck.formats.llamacpp.flags import Group
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.plan import Plan
from layerdeck.speed import prompts
from layerdeck.speed.rates import REQUEST
from layerdeck.speed.timing import Workload
from layerdeck.tune.tuner.garbage import garbage_in
from layerdeck.tune.tuner.trials import Bench

# The replies are just long enough to leave a trace, by which Fit will know the answer next time.
_WORK = Workload(prompt_tokens=512, tokens=96)
_LEAST_GAIN = 1.05


class Settled(NamedTuple):
    plan: Plan
    text: str


class CacheTrial:
    """`run` blocks. `stopwatch.cancel` works from any thread."""

    def __init__(self, plain: Plan, cached: Plan, sizer: Sizer, agreed: Collection[Group]) -> None:
        self._plain, self._cached, self._sizer = plain, cached, sizer
        self.bench = Bench(sizer.build, REQUEST, 0, agreed)
        self.bench.workload, self.bench.fills_micro_batch = _WORK, True
        self.stopwatch = self.bench.stopwatch
        self.on_status: Callable[[str], object] = ignore

    def run(self) -> Settled:
        self.on_status("Measuring without the expert cache")
        plain = self.bench.measure(self._plain, prompts.FOR_SEARCH)
        if plain.speeds is None:
            raise EngineError(plain.error)
        self.bench.learn_from(self._sizer, self._plain, plain.speeds)
        self.on_status("Measuring with the expert cache")
        cached = self.bench.measure(self._cached, prompts.FOR_SEARCH)
        fault = cached.error or garbage_in(cached.texts, plain.texts)
        if fault or cached.speeds is None:
            return Settled(self._plain, f"The run with a cache failed, so it stays off. {fault}")
        self.bench.learn_from(self._sizer, self._cached, cached.speeds)
        wins = REQUEST.seconds(plain.speeds) > _LEAST_GAIN * REQUEST.seconds(cached.speeds)
        text = (
            f"Measured {cached.speeds.generation:.1f} tokens/s with the expert cache and "
            f"{plain.speeds.generation:.1f} without, so it {'is on' if wins else 'stays off'}."
        )
        return Settled(self._cached if wins else self._plain, text)
