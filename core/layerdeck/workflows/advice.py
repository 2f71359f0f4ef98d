"""What the speed model recommends without a run."""

from typing import NamedTuple

from layerdeck.base.cancel import Check, never_cancelled
from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Estimate, Verdict
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.edits import change_settings
from layerdeck.plan.plan import Plan
from layerdeck.speed.bandwidth import nominal_host_bandwidth
from layerdeck.speed.estimate import TYPICAL_TOKENS
from layerdeck.tune.tuner.choices import GOALS, cores_here
from layerdeck.tune.tuner.forecasts import TOKENS_FOR_RANKING, cache_uses
from layerdeck.tune.tuner.reasons import describe_choice
from layerdeck.tune.tuner.space import Freedom, Space
from layerdeck.workflows.prediction import Prediction, kept_trace, predict_with

_FAST_RAM, _FAST_RAM_TITLE = 96, "two channels of DDR5-6000"  # in GB/s
_WORTH_SAYING = 0.05
_WORTH_NEW_RAM = 1.2
_MOST_FROM_RAM = 3  # Beyond this, it is the cores that were measured and not the RAM.
_MICRO_BATCHES = (2048, 4096)


class Suggestion(NamedTuple):
    text: str
    plan: Plan | None = None  # None where no setting can do it


class _Option(NamedTuple):
    title: str
    figures: Estimate
    prediction: Prediction


def _options(
    sizer: Sizer, plan: Plan, sizes: tuple[int, ...], depth: int, check: Check
) -> list[_Option]:
    """The plan itself, and the others that fit."""
    freedom = Freedom(cores_here(), sizes, varies_run_settings=False)
    candidates = Space(sizer, plan, freedom, check).candidates()
    trace = kept_trace(plan.model)
    uses = cache_uses(
        [c.plan for c in candidates], trace.first(TOKENS_FOR_RANKING) if trace else None, check
    )
    return [
        _Option(
            describe_choice(c.choice, candidates[0].choice),
            c.sized,
            predict_with(c.sized, use, depth),
        )
        for c, use in zip(candidates, uses, strict=True)
    ]


def _fits_the_build(sizer: Sizer, option: _Option, check: Check) -> bool:
    return sizer.size(option.figures.plan, check).verdict is Verdict.FITS


def _change(before: float, after: float) -> str:
    return f"{after / before - 1:+.0%}"


def recommend(sizer: Sizer, plan: Plan, check: Check = never_cancelled) -> Suggestion | None:
    """The micro-batch, load mode and expert cache that should make a typical request shortest."""
    if not plan.devices or not plan.model.is_moe:
        return None
    own, *others = _options(sizer, plan, _MICRO_BATCHES, TYPICAL_TOKENS, check)
    seconds = GOALS["request"].seconds
    best = min(others, key=lambda option: seconds(option.prediction.speeds), default=own)
    now, then = own.prediction, best.prediction
    gain = seconds(now.speeds) / seconds(then.speeds)
    if gain < 1 + _WORTH_SAYING or not _fits_the_build(sizer, best, check):
        return None
    cache = f" The cache would have {then.use}." if then.use else ""
    return Suggestion(
        f"Predicted, not measured: with {best.title}, generation changes by "
        f"{_change(now.speed.likely, then.speed.likely)} and prompts by "
        f"{_change(now.prompt_speed, then.prompt_speed)}.{cache}",
        best.figures.plan,
    )


def _with_fast_ram(figures: Estimate, now: Prediction) -> float:
    """The factor by which generation would gain. It is 1 where the RAM can't be bettered so."""
    plan, cpu = figures.plan, figures.plan.machine.cpu
    if any(device.shares_host_memory for device in plan.listed) or (
        cpu.virtual and not cpu.bandwidth
    ):
        return 1.0
    faster = min(max(_FAST_RAM / (cpu.bandwidth or nominal_host_bandwidth()), 1), _MOST_FROM_RAM)
    total = now.parts.time.total
    return total / (total - now.parts.devices[CPU] * (1 - 1 / faster))


def best_single_change(sizer: Sizer, figures: Estimate, depth: int, check: Check) -> Suggestion:
    """What would speed generation up most, be it a setting or the RAM."""
    plan = figures.plan
    own, *others = _options(sizer, plan, (), depth, check)
    if {plan.settings.cache_k, plan.settings.cache_v} != {"f16"}:
        plain = sizer.estimate(change_settings(plan, cache_k="f16", cache_v="f16"))
        if plain.has_room and not plain.problem:
            others.append(
                _Option("an f16 KV cache", plain, predict_with(plain, own.prediction.use, depth))
            )
    best = max(others, key=lambda option: option.prediction.speed.likely, default=own)
    gain = best.prediction.speed.likely / own.prediction.speed.likely
    of_ram = _with_fast_ram(figures, own.prediction)
    setting = None
    if gain > 1 + _WORTH_SAYING and _fits_the_build(sizer, best, check):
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
