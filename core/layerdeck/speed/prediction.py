"""A plan's predicted speeds, corrected by the user's measured runs and the model's trace."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from layerdeck.base.cancel import Check, never_cancelled
from layerdeck.base.errors import InputError
from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Estimate
from layerdeck.model.model import Model
from layerdeck.plan.plan import Plan
from layerdeck.speed.estimate import TYPICAL_TOKENS, Breakdown, Speed, breakdown
from layerdeck.speed.experts.guess import CacheUse, guess_use
from layerdeck.speed.experts.pools import pools_of
from layerdeck.speed.prompt import prompt_seconds
from layerdeck.speed.rates import Speeds
from layerdeck.speed.records import calibration_for, record_reply

if TYPE_CHECKING:  # slow to import
    from layerdeck.speed.experts.trace import Trace

_TOKENS_FOR_RANKING = 400


class Prediction(NamedTuple):
    parts: Breakdown
    speed: Speed
    prompt_speed: float
    use: CacheUse | None

    @property
    def speeds(self) -> Speeds:
        return Speeds(self.speed.likely, self.prompt_speed)


def _kept_trace(model: Model) -> "Trace | None":
    """A damaged trace counts as none here; the experts' own view says what is wrong with it."""
    from layerdeck.speed.experts.trace import load_trace

    with suppress(InputError):
        return load_trace(model)
    return None


def cache_uses(plans: Sequence[Plan], trace: "Trace | None", check: Check) -> list[CacheUse | None]:
    """Replayed where there is a trace, and else guessed."""
    guessed = [guess_use(plan) for plan in plans]
    if trace is None or not any(guessed):
        return guessed
    from layerdeck.speed.experts.replay import Cache, replay

    caches = [Cache(pools_of(plan), plan.settings.moe_cache_cpu_share) for plan in plans]
    return [use or guess for use, guess in zip(replay(trace, caches, check), guessed, strict=True)]


def uses_for_ranking(plans: Sequence[Plan], check: Check) -> list[CacheUse | None]:
    """For dozens of plans of one model. The start of its trace is enough to rank their caches."""
    trace = _kept_trace(plans[0].model)
    return cache_uses(plans, trace.first(_TOKENS_FOR_RANKING) if trace else None, check)


def predict_with(
    figures: Estimate, use: CacheUse | None, depth: int = TYPICAL_TOKENS, paged: int = 0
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
    figures: Estimate, depth: int = TYPICAL_TOKENS, paged: int = 0, check: Check = never_cancelled
) -> Prediction:
    """This is slow for a plan with an expert cache, if its model has a trace to replay."""
    plan = figures.plan
    trace = _kept_trace(plan.model) if plan.settings.moe_cache_mib else None
    return predict_with(figures, cache_uses([plan], trace, check)[0], depth, paged)


def learn(figures: Estimate, speed: float, depth: int, use: CacheUse | None) -> None:
    """Let a measured speed correct later predictions, if the run had all of the plan's settings."""
    plan, build = figures.plan, figures.build
    if build.as_run(plan) == plan:
        time = breakdown(plan, figures.layer_context, depth=depth, use=use).time
        with suppress(InputError):  # It is no loss to the user if this can't be stored.
            record_reply(plan, time, speed, build.path)
