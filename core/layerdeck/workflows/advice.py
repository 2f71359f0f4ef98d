"""What the speed model says without a run: where the time goes, and what would help."""

from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from layerdeck.base.errors import InputError
from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Figures, Verdict
from layerdeck.memory.last_word import settle
from layerdeck.memory.sizer import Sizer
from layerdeck.model.model import Model
from layerdeck.plan.edits import change_settings
from layerdeck.plan.plan import Plan
from layerdeck.tune.bench.records import calibration_for
from layerdeck.tune.experts.guess import CacheUse
from layerdeck.tune.fit.placement import Check
from layerdeck.tune.speed.bandwidth import nominal_host_bandwidth
from layerdeck.tune.speed.estimate import TYPICAL_TOKENS, Breakdown, Speed, breakdown
from layerdeck.tune.speed.prompt import prompt_seconds
from layerdeck.tune.tuner.choices import GOALS, Speeds, cores_here
from layerdeck.tune.tuner.forecasts import cache_uses
from layerdeck.tune.tuner.reasons import describe_choice
from layerdeck.tune.tuner.space import Freedom, Space

if TYPE_CHECKING:  # slow to import
    from layerdeck.tune.experts.trace import Trace

_FAST_RAM, _FAST_RAM_TITLE = 96, "two channels of DDR5-6000"  # in GB/s
_WORTH_SAYING = 0.05
_WORTH_NEW_RAM = 1.2
_MOST_FROM_RAM = 3  # Beyond this, it is the cores that were measured and not the RAM.
_MICRO_BATCHES = (2048, 4096)
_TOKENS_REPLAYED = 400


class Prediction(NamedTuple):
    parts: Breakdown
    speed: Speed
    prompt_speed: float
    use: CacheUse | None

    @property
    def speeds(self) -> Speeds:
        return Speeds(self.speed.likely, self.prompt_speed)


class Suggestion(NamedTuple):
    text: str
    plan: Plan | None = None  # None where no setting can do it


def kept_trace(model: Model) -> "Trace | None":
    """A damaged trace counts as none here; the experts' own view says what is wrong with it."""
    from layerdeck.tune.experts.trace import load_trace

    with suppress(InputError):
        return load_trace(model)
    return None


def _predict(
    figures: Figures, use: CacheUse | None, depth: int = TYPICAL_TOKENS, paged: int = 0
) -> Prediction:
    plan, context = figures.plan, figures.layer_context
    calibration = calibration_for(plan, figures.build.path)
    parts = breakdown(plan, context, paged, depth, use)
    speed = calibration.speed(parts.time)
    if use and not use.is_replayed:
        # The range of the hit rate widens that of the speed.
        share = plan.settings.moe_cache_cpu_share
        ends = (use._replace(hits=hits, on_cpu=(1 - hits) * share) for hits in (use.low, use.high))
        worst, best = (
            calibration.speed(breakdown(plan, context, paged, depth, end).time) for end in ends
        )
        speed = speed._replace(low=worst.low, high=best.high)
    devices = {
        name: t * (calibration.host if name == CPU else calibration.rest)
        for name, t in parts.devices.items()
    }
    scaled = Breakdown(
        devices,
        parts.uploads * calibration.host,
        parts.overhead * calibration.rest,
        parts.disk * calibration.host,
    )
    return Prediction(scaled, speed, 1 / max(prompt_seconds(plan, context, depth), 1e-9), use)


def predict(
    figures: Figures, depth: int = TYPICAL_TOKENS, paged: int = 0, check: Check = lambda: None
) -> Prediction:
    """This is slow for a plan with an expert cache, if its model has a trace to replay."""
    plan = figures.plan
    trace = kept_trace(plan.model) if plan.settings.moe_cache_mib else None
    return _predict(figures, cache_uses([plan], trace, check)[0], depth, paged)


class _Option(NamedTuple):
    title: str
    figures: Figures
    prediction: Prediction


def _options(
    sizer: Sizer, plan: Plan, sizes: tuple[int, ...], depth: int, check: Check
) -> list[_Option]:
    """The plan itself, and the others that fit."""
    freedom = Freedom(cores_here(), sizes, varies_run_settings=False)
    candidates = Space(sizer, plan, freedom, check).candidates()
    trace = kept_trace(plan.model)
    uses = cache_uses(
        [c.plan for c in candidates], trace.first(_TOKENS_REPLAYED) if trace else None, check
    )
    return [
        _Option(
            describe_choice(c.choice, candidates[0].choice), c.sized, _predict(c.sized, use, depth)
        )
        for c, use in zip(candidates, uses, strict=True)
    ]


def _fits_the_build(option: _Option, check: Check) -> bool:
    return settle(option.figures, check).verdict is Verdict.FITS


def _change(before: float, after: float) -> str:
    return f"{after / before - 1:+.0%}"


def recommend(sizer: Sizer, plan: Plan, check: Check = lambda: None) -> Suggestion | None:
    """The micro-batch, load mode and expert cache that should make a typical request shortest."""
    if not plan.devices or not plan.model.is_moe:
        return None
    own, *others = _options(sizer, plan, _MICRO_BATCHES, TYPICAL_TOKENS, check)
    seconds = GOALS["request"].seconds
    best = min(others, key=lambda option: seconds(option.prediction.speeds), default=own)
    now, then = own.prediction, best.prediction
    if seconds(then.speeds) * (1 + _WORTH_SAYING) > seconds(now.speeds) or not _fits_the_build(
        best, check
    ):
        return None
    cache = f" The cache would have {then.use}." if then.use else ""
    return Suggestion(
        f"Predicted, not measured: with {best.title}, generation changes by "
        f"{_change(now.speed.likely, then.speed.likely)} and prompts by "
        f"{_change(now.prompt_speed, then.prompt_speed)}.{cache}",
        best.figures.plan,
    )


def _with_fast_ram(figures: Figures, now: Prediction) -> float:
    """The factor by which generation would gain. It is 1 where the RAM can't be bettered so."""
    plan, cpu = figures.plan, figures.plan.machine.cpu
    if any(device.shares_host_memory for device in plan.listed) or (
        cpu.virtual and not cpu.bandwidth
    ):
        return 1.0
    faster = min(max(_FAST_RAM / (cpu.bandwidth or nominal_host_bandwidth()), 1), _MOST_FROM_RAM)
    total = now.parts.time.total
    return total / (total - now.parts.devices[CPU] * (1 - 1 / faster))


def best_single_change(sizer: Sizer, figures: Figures, depth: int, check: Check) -> Suggestion:
    """What would speed generation up most, be it a setting or the RAM."""
    plan = figures.plan
    own, *others = _options(sizer, plan, (), depth, check)
    if {plan.settings.cache_k, plan.settings.cache_v} != {"f16"}:
        plain = sizer.best_effort(change_settings(plan, cache_k="f16", cache_v="f16"))
        if plain.verdict is Verdict.FITS:
            others.append(
                _Option("an f16 KV cache", plain, _predict(plain, own.prediction.use, depth))
            )
    best = max(others, key=lambda option: option.prediction.speed.likely, default=own)
    gain = best.prediction.speed.likely / own.prediction.speed.likely
    of_ram = _with_fast_ram(figures, own.prediction)
    setting = None
    if gain > 1 + _WORTH_SAYING and _fits_the_build(best, check):
        setting = Suggestion(f"Predicted: {gain - 1:+.0%} with {best.title}.", best.figures.plan)
    if of_ram > max(gain, _WORTH_NEW_RAM):
        text = (
            f"Slow RAM costs most: {_FAST_RAM_TITLE} would give about {of_ram - 1:+.0%}. Check "
            "that XMP or EXPO is on, and that both channels are filled."
        )
        return Suggestion(f"{text} {setting.text}", setting.plan) if setting else Suggestion(text)
    return setting or Suggestion(
        "No single setting is predicted to gain much. The tuner measures them."
    )
