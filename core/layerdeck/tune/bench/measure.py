"""Measures prompt and generation speed, for one plan or over a sweep of one setting."""

import statistics
import threading
import uuid
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import psutil

from layerdeck.base.errors import CancelledError, EngineError, InputError, LayerdeckError, os_reason
from layerdeck.engine.messages import Reply
from layerdeck.engine.runners.base import Runner, ignore
from layerdeck.fit.balance import slide
from layerdeck.formats.llamacpp.secrets import without_secrets
from layerdeck.memory.figures import Estimate
from layerdeck.memory.instant import instant_estimate
from layerdeck.plan.edits import change_settings
from layerdeck.plan.file import plan_to_text
from layerdeck.plan.plan import Plan
from layerdeck.speed.estimate import TokenTime, breakdown
from layerdeck.tune.bench.records import Rate, Result, setup_of

SWEEPS = {"slider": "CPU expert layers", "micro-batch": "Micro-batch", "threads": "Threads"}
MAX_POINTS = 64
_POINTS = 5
_MICRO_BATCHES = (128, 256, 512, 1024, 2048)
_PROMPT_TOKENS, _WARM_UP_TOKENS = 512, 8
_LOADING_SHARE = 0.3  # of one point's progress


class Point(NamedTuple):
    plan: Plan
    sweep: str = ""
    value: int = 0


@dataclass(frozen=True)
class Workload:
    prompt_tokens: int = 0  # 0 for enough to fill the largest micro-batch
    tokens: int = 64
    repeats: int = 3

    def sized_for(self, points: Sequence[Point]) -> "Workload":
        """The same work for every point, so that their speeds compare."""
        if self.tokens < 2 or self.repeats < 1 or self.prompt_tokens < 0:
            raise InputError("A benchmark needs at least one repeat of two generated tokens.")
        room = min(_sequence_context(point.plan) for point in points)
        wanted = max(_PROMPT_TOKENS, *(point.plan.settings.micro_batch for point in points))
        prompt = self.prompt_tokens or max(min(wanted, room - self.tokens - 1), 1)
        if prompt + self.tokens >= room:
            raise InputError(
                f"A prompt of {prompt:,} tokens and {self.tokens:,} generated ones "
                f"need more than the context of {room:,}."
            )
        return replace(self, prompt_tokens=prompt)


def _sequence_context(plan: Plan) -> int:
    return plan.context if plan.settings.unified else plan.context // plan.settings.sequences


def _evenly(first: int, last: int) -> list[int]:
    return sorted({first + round((last - first) * n / (_POINTS - 1)) for n in range(_POINTS)})


def _first_fitting(plan: Plan, known: Estimate | None, balance: bool) -> int:
    """Below it the devices overflow, and a sweep would only wait for loads that fail."""

    def fits(value: int) -> bool:
        usage = instant_estimate(slide(plan, value, known, balance), known).usage
        return all(used.has_room for name, used in usage.items() if name in plan.devices)

    return bisect_left(range(plan.model.layer_count), True, key=fits)


def default_values(
    plan: Plan, sweep: str, known: Estimate | None = None, balance: bool = True
) -> list[int]:
    """A few values over the useful range, the plan's own among them."""
    if sweep == "slider":
        values = _evenly(_first_fitting(plan, known, balance), plan.model.layer_count)
        own = plan.cpu_experts
    elif sweep == "micro-batch":
        values = [size for size in _MICRO_BATCHES if size < _sequence_context(plan)]
        own = plan.settings.micro_batch
    else:
        own = plan.settings.threads or psutil.cpu_count(logical=False) or 1
        most = psutil.cpu_count() or 1
        values = _evenly(max(most // 4, 1), most)
    return sorted({*values, own})


def parse_values(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not all(word.isdecimal() and len(word) < 10 for word in words):
        raise InputError(f"The values of a sweep are whole numbers, such as 8,16,24, not {text!r}.")
    return [int(word) for word in words]


def sweep_points(
    plan: Plan,
    sweep: str = "",
    values: Iterable[int] = (),
    known: Estimate | None = None,
    balance: bool = True,
) -> list[Point]:
    """The plans to measure. Without a sweep that is the plan as it stands."""
    chosen = sorted(set(values))
    if not sweep:
        if chosen:
            raise InputError(f"Values need a sweep: {', '.join(SWEEPS)}.")
        return [Point(plan)]
    if sweep not in SWEEPS:
        raise InputError(f"A sweep is one of {', '.join(SWEEPS)}, not {sweep!r}.")
    if len(chosen) > MAX_POINTS:
        raise InputError(f"A sweep has at most {MAX_POINTS} values.")
    if sweep == "slider" and not plan.model.is_moe:
        raise InputError(f"{plan.model.name} has no experts, so there is no slider to sweep.")
    if sweep == "slider" and not plan.devices:
        raise InputError("This plan uses the CPU alone, so the slider moves nothing.")

    def at(value: int) -> Plan:
        if sweep != "slider":
            return change_settings(plan, **{sweep.replace("-", "_"): value})
        return plan if value == plan.cpu_experts else slide(plan, value, known, balance)

    chosen = chosen or default_values(plan, sweep, known, balance)
    return [Point(at(value), sweep, value) for value in chosen]


def score(result: Result) -> float:
    """A micro-batch sweep is judged by prompt speed, which is all it changes."""
    rate = result.prompt if result.sweep == "micro-batch" else result.generation
    return rate.mean if rate else 0.0


def best(results: Iterable[Result]) -> Result | None:
    return max((result for result in results if not result.error), key=score, default=None)


def _rate(speeds: Sequence[float]) -> Rate:
    return Rate(statistics.fmean(speeds), statistics.stdev(speeds) if len(speeds) > 1 else 0.0)


def _complete(reply: Reply, tokens: int) -> Reply:
    if reply.tokens < tokens:
        raise EngineError(f"The reply ended after {reply.tokens:,} of {tokens:,} tokens.")
    if not (reply.speed > 0 and reply.prompt_speed > 0):
        raise EngineError("The reply came without usable timings.")
    return reply


class Benchmark:
    """Loads each point in a runner of its own. `run` blocks; `cancel` works from any thread."""

    def __init__(
        self,
        points: Sequence[Point],
        workload: Workload,
        make_runner: Callable[[Plan], Runner],
        runner_name: str = "",
        layer_context: Sequence[int] = (),
    ) -> None:
        self.points, self.workload = points, workload.sized_for(points)
        self.series = uuid.uuid4().hex
        self._make_runner, self._runner_name = make_runner, runner_name
        self._layer_context = layer_context
        self._runner: Runner | None = None
        self._lock = threading.Lock()
        self.cancelled = False
        self.on_warning: Callable[[str], object] = ignore  # as a Runner's

    def run(self, on_progress: Callable[[float], None] = ignore) -> Iterator[Result]:
        """Each point's result as it comes. After `cancel` it ends, without the point in hand."""
        for position, point in enumerate(self.points):

            def advance(fraction: float, done: int = position) -> None:
                on_progress((done + fraction) / len(self.points))

            result = self._attempt(point, advance)
            if self.cancelled:
                return
            advance(1.0)
            yield result

    def cancel(self) -> None:
        with self._lock:
            self.cancelled = True
            runner = self._runner
        if runner:
            runner.close()

    def _attempt(self, point: Point, advance: Callable[[float], None]) -> Result:
        plan, work = point.plan, self.workload
        prompt, generation, predicted, problem = None, None, None, ""
        try:
            replies = self._measure(plan, advance)
            prompt = _rate([reply.prompt_speed for reply in replies])
            generation = _rate([reply.speed for reply in replies])
            predicted = self._predicted(plan)
        except LayerdeckError as error:
            problem = str(error) or "The run failed."
        except OSError as error:
            problem = f"The run failed: {os_reason(error)}."
        return Result(
            plan_to_text(without_secrets(plan)),
            plan.model.fingerprint,
            setup_of(plan),
            runner=self._runner_name,
            sweep=point.sweep,
            value=point.value,
            prompt_tokens=work.prompt_tokens,
            tokens=work.tokens,
            repeats=work.repeats,
            prompt=prompt,
            generation=generation,
            predicted=predicted,
            error=problem,
            series=self.series,
        )

    def _predicted(self, plan: Plan) -> TokenTime:
        """With the cache as full as it was here, not as in a typical chat."""
        depth = self.workload.prompt_tokens + self.workload.tokens // 2
        return breakdown(plan, self._layer_context, depth=depth).time

    def _measure(self, plan: Plan, advance: Callable[[float], None]) -> list[Reply]:
        work, replies = self.workload, []
        with self._lock:
            if self.cancelled:
                raise CancelledError("Stopped.")
            runner = self._runner = self._make_runner(plan)
        runner.on_warning = self.on_warning
        with runner:
            runner.load(lambda fraction: advance(fraction * _LOADING_SHARE))
            # The whole prompt, so that mapped experts are paged in before anything is timed.
            runner.time(work.prompt_tokens, min(work.tokens, _WARM_UP_TOKENS))
            for done in range(1, work.repeats + 1):
                advance(_LOADING_SHARE + (1 - _LOADING_SHARE) * done / (work.repeats + 1))
                replies.append(_complete(runner.time(work.prompt_tokens, work.tokens), work.tokens))
        return replies
