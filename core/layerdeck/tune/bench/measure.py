"""Measures prompt and generation speed, for one plan or over a sweep of one setting."""

import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import psutil

from layerdeck.base.errors import CancelledError, InputError
from layerdeck.engine.runners.base import ignore
from layerdeck.fit.balance import slide
from layerdeck.fit.limits import slider_for_devices
from layerdeck.formats.llamacpp.flags import Group
from layerdeck.formats.llamacpp.secrets import without_secrets
from layerdeck.memory.figures import Estimate
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.edits import change_settings
from layerdeck.plan.file import plan_to_text
from layerdeck.plan.plan import Plan
from layerdeck.speed.estimate import breakdown
from layerdeck.speed.records import Rate, Result, conditions_of, setup_of
from layerdeck.speed.timing import FEWEST_TOKENS, Stopwatch, Timing, Workload

SWEEPS = {"slider": "CPU expert layers", "micro-batch": "Micro-batch", "threads": "Threads"}
TUNER = "tuner"  # in place of a sweep, for a trial
MAX_POINTS = 64
_POINTS = 5
_MICRO_BATCHES = (128, 256, 512, 1024, 2048)
_PROMPT_TOKENS = 512


class SweepPoint(NamedTuple):
    plan: Plan
    sweep: str = ""
    value: int = 0


def shared_workload(work: Workload, points: Sequence[SweepPoint]) -> Workload:
    """The same work for every point. By default the prompt fills the largest micro-batch."""
    if work.tokens < FEWEST_TOKENS or work.repeats < 1 or work.prompt_tokens < 0:
        raise InputError("A benchmark needs at least one repeat of two generated tokens.")
    room = min(point.plan.slot_context for point in points)
    wanted = max(_PROMPT_TOKENS, *(point.plan.settings.micro_batch for point in points))
    prompt = work.prompt_tokens or max(min(wanted, room - work.tokens - 1), 1)
    if prompt + work.tokens >= room:
        raise InputError(
            f"A prompt of {prompt:,} tokens and {work.tokens:,} generated ones "
            f"need more than the context of {room:,}."
        )
    return replace(work, prompt_tokens=prompt)


def _evenly(first: int, last: int) -> list[int]:
    return sorted({first + round((last - first) * n / (_POINTS - 1)) for n in range(_POINTS)})


def default_values(plan: Plan, sweep: str, lowest: int = 0) -> list[int]:
    """A few values over the useful range, the plan's own among them.

    Below the slider value `lowest`, a sweep would only wait for loads that fail.
    """
    if sweep == "slider":
        values, own = _evenly(lowest, plan.model.layer_count), plan.cpu_experts
    elif sweep == "micro-batch":
        values = [size for size in _MICRO_BATCHES if size < plan.slot_context]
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


def at_value(plan: Plan, sweep: str, value: int, known: Estimate | None, balance: bool) -> Plan:
    """The plan with the swept setting changed."""
    if sweep != "slider":
        return change_settings(plan, **{sweep.replace("-", "_"): value})
    return plan if value == plan.cpu_experts else slide(plan, value, known, balance)


def sweep_points(
    sizer: Sizer, plan: Plan, sweep: str = "", values: Iterable[int] = (), balance: bool = True
) -> list[SweepPoint]:
    """The plans to measure. Without a sweep that is the plan as it stands. This takes dry runs."""
    chosen = sorted(set(values))
    if not sweep:
        if chosen:
            raise InputError(f"Values need a sweep: {', '.join(SWEEPS)}.")
        return [SweepPoint(plan)]
    if sweep not in SWEEPS:
        raise InputError(f"A sweep is one of {', '.join(SWEEPS)}, not {sweep!r}.")
    if len(chosen) > MAX_POINTS:
        raise InputError(f"A sweep has at most {MAX_POINTS} values.")
    if sweep == "slider" and not plan.model.is_moe:
        raise InputError(f"{plan.model.name} has no experts, so there is no slider to sweep.")
    if sweep == "slider" and not plan.devices:
        raise InputError("This plan uses the CPU alone, so the slider moves nothing.")
    known = sizer.estimate(plan)

    def at(value: int) -> Plan:
        return at_value(plan, sweep, value, known, balance)

    if not chosen:
        start = (
            slider_for_devices(sizer, at, plan.model.layer_count) if sweep == "slider" else known
        )
        chosen = default_values(plan, sweep, start.plan.cpu_experts)
    return [SweepPoint(at(value), sweep, value) for value in chosen]


def score(result: Result) -> float:
    """A micro-batch sweep is judged by prompt speed, which is all it changes."""
    rate = result.prompt if result.sweep == "micro-batch" else result.generation
    return rate.mean if rate else 0.0


def best(results: Iterable[Result]) -> Result | None:
    return max((result for result in results if not result.error), key=score, default=None)


class Benchmark:
    """Loads each point in turn. `run` blocks; `stopwatch.cancel` works from any thread."""

    def __init__(
        self,
        sizer: Sizer,
        points: Sequence[SweepPoint],
        workload: Workload,
        agreed: Collection[Group] = (),
    ) -> None:
        self.points, self.workload = points, shared_workload(workload, points)
        self.sizer, self._agreed = sizer, agreed
        self.series = uuid.uuid4().hex
        self.stopwatch = Stopwatch()

    def run(self, on_progress: Callable[[float], None] = ignore) -> Iterator[Result]:
        """Each point's result as it comes. Once cancelled it ends, without the point in hand."""
        with suppress(CancelledError):
            for position, point in enumerate(self.points):

                def advance(fraction: float, done: int = position) -> None:
                    on_progress((done + fraction) / len(self.points))

                result = self._measure(point, advance)
                advance(1.0)
                yield result

    def _measure(self, point: SweepPoint, advance: Callable[[float], None]) -> Result:
        """The result holds the plan as it ran, so its speeds are never taken for another's."""
        build, work = self.sizer.build, self.workload
        plan = build.as_run(point.plan)
        timing = self.stopwatch.time(build.runner(plan, agreed=self._agreed), work, advance)
        result = result_of(plan, self.sizer, work, timing)
        return replace(result, sweep=point.sweep, value=point.value, series=self.series)


def result_of(plan: Plan, sizer: Sizer, work: Workload, timing: Timing) -> Result:
    generation, prompt, predicted = None, None, None
    if timing.speeds:
        generation, prompt = map(Rate, timing.speeds, timing.spreads)
    # Arbitrary tokens give an expert cache other hits than real text, so they calibrate none.
    # The tuner's trials, which have questions, are mostly of settings that nobody will run.
    if timing.speeds and not plan.settings.moe_cache_mib and not work.questions:
        # The cache is as full as it was here, not as in a typical chat.
        depth = work.prompt_tokens + work.tokens // 2
        predicted = breakdown(plan, sizer.estimate(plan).layer_context, depth=depth).time
    return Result(
        plan_to_text(without_secrets(plan)),
        plan.model.fingerprint,
        setup_of(plan),
        runner=sizer.build.path,
        prompt_tokens=work.prompt_tokens,
        tokens=work.tokens,
        repeats=work.repeats,
        prompt=prompt,
        generation=generation,
        predicted=predicted,
        error=timing.error,
        conditions=conditions_of(plan),
    )
