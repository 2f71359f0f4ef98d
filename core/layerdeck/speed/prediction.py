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
from layerdeck.speed.estimate import (
    TYPICAL_TOKENS,
    Breakdown,
    Calibration,
    Speed,
    TokenTime,
    breakdown,
)
from layerdeck.speed.experts.guess import CacheUse, guess_use
from layerdeck.speed.experts.pools import pools_of
from layerdeck.speed.prompt import prompt_seconds
from layerdeck.speed.rates import Speeds
from layerdeck.speed.records import Timed, calibration_for, record_reply

if TYPE_CHECKING:  # slow to import
    from layerdeck.speed.experts.trace import Trace

_TOKENS_FOR_RANKING = 400
# Less than this is too short to time, or for a prompt, is read in another way than a long one.
_SHORTEST_REPLY, _SHORTEST_PROMPT = 16, 256


class Prediction(NamedTuple):
    parts: Breakdown
    speed: Speed
    prompt_speed: float
    use: CacheUse | None

    @property
    def speeds(self) -> Speeds:
        return Speeds(self.speed.likely, self.prompt_speed)


def _paged(figures: Estimate) -> int:
    """The bytes of weights that come from disk."""
    host = figures.usage[CPU]
    return min(max(-host.spare, 0), host.mapped)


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
    has_cache = any(plan.settings.moe_cache_mib for plan in plans)
    trace = _kept_trace(plans[0].model) if has_cache else None
    return cache_uses(plans, trace.first(_TOKENS_FOR_RANKING) if trace else None, check)


def predict_with(
    figures: Estimate,
    use: CacheUse | None,
    depth: int = TYPICAL_TOKENS,
    calibration: Calibration | None = None,
) -> Prediction:
    """With its calibration given, this is quick enough for a frame."""
    plan, context, paged = figures.plan, figures.layer_context, _paged(figures)
    calibration = calibration or calibration_for(plan, figures.build.path)
    parts = breakdown(plan, context, paged, depth, use)
    speed = calibration.speed(parts.time)
    if use and not use.is_replayed and not speed.is_guess:
        # The range of the hit rate widens that of the speed.
        ends = (use.at(hits) for hits in (use.low, use.high))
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
    prompt = prompt_seconds(plan, context, depth, paged) * calibration.prompt
    return Prediction(scaled, speed, 1 / max(prompt, 1e-9), use)


def cache_use(plan: Plan, check: Check = never_cancelled) -> CacheUse | None:
    """This is slow for a plan with an expert cache, if its model has a trace to replay."""
    trace = _kept_trace(plan.model) if plan.settings.moe_cache_mib else None
    return cache_uses([plan], trace, check)[0]


def predict(
    figures: Estimate, depth: int = TYPICAL_TOKENS, check: Check = never_cancelled
) -> Prediction:
    return predict_with(figures, cache_use(figures.plan, check), depth)


class Measured(NamedTuple):
    """One request, as it ran."""

    speeds: Speeds
    prompt_tokens: int  # those that were read, and not reused
    tokens: int
    depth: int  # the tokens in the context when the reply began


def learn(figures: Estimate, measured: Measured, use: CacheUse | None) -> bool:
    """Let a request correct later predictions, and say whether it did.

    It teaches nothing if the run lacked some of the plan's settings. Its generation teaches
    nothing if the cache's hits are only guessed, since a trace would later correct those again.
    """
    plan, context, paged = figures.plan, figures.layer_context, _paged(figures)
    speeds, prompt_tokens, tokens, depth = measured
    generation = prompt = None
    if tokens >= _SHORTEST_REPLY and (use is None or use.is_replayed):
        time = breakdown(plan, context, paged, depth + tokens // 2, use).time
        generation = Timed(time, speeds.generation)
    if prompt_tokens >= _SHORTEST_PROMPT:
        halfway = max(depth - prompt_tokens // 2, 0)
        seconds = prompt_seconds(plan, context, halfway, paged, prompt_tokens)
        prompt = Timed(TokenTime(0.0, seconds), speeds.prompt)
    if not (generation or prompt) or figures.build.as_run(plan) != plan:
        return False
    with suppress(InputError):  # It is no loss to the user if this can't be stored.
        record_reply(plan, figures.build.path, generation, prompt)
    return True
