"""The speeds that the model predicts for candidates, before any is run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from layerdeck.base.cancel import Check
from layerdeck.hardware.machine import Origin
from layerdeck.plan.plan import Plan
from layerdeck.speed.estimate import breakdown
from layerdeck.speed.experts.guess import CacheUse, guess_use
from layerdeck.speed.experts.pools import pools_of
from layerdeck.speed.prompt import prompt_seconds
from layerdeck.tune.tuner.choices import Cores, Speeds
from layerdeck.tune.tuner.space import Candidate

if TYPE_CHECKING:  # slow to import
    from layerdeck.speed.experts.trace import Trace

TOKENS_FOR_RANKING = 400  # of a trace; there are dozens of caches, and this many rank them
_THREADS_THAT_FILL_RAM, _THREAD_EXPONENT = 8, 0.7
DEPTH = 256  # about that of the tuner's own prompts and replies


class Forecast(NamedTuple):
    speeds: Speeds
    host_share: float  # of a token's time
    upload_share: float
    use: CacheUse | None


def cache_uses(plans: Sequence[Plan], trace: "Trace | None", check: Check) -> list[CacheUse | None]:
    """Replayed where there is a trace, and else guessed."""
    guessed = [guess_use(plan) for plan in plans]
    if trace is None or not any(guessed):
        return guessed
    from layerdeck.speed.experts.replay import Cache, replay

    caches = [Cache(pools_of(plan), plan.settings.moe_cache_cpu_share) for plan in plans]
    return [use or guess for use, guess in zip(replay(trace, caches, check), guessed, strict=True)]


def _thread_slowdown(threads: int, enough: int, cores: Cores) -> float:
    """Threads beyond the cores wait for each other."""
    if threads > cores.logical:
        return 2.0 * threads / cores.logical
    return float(max(min(enough, cores.physical) / threads, 1.0) ** _THREAD_EXPONENT)


def forecasts(
    candidates: Sequence[Candidate], cores: Cores, trace: "Trace | None", check: Check
) -> list[Forecast]:
    sized = {candidate.sized.plan: candidate.sized for candidate in candidates}
    uses = cache_uses(list(sized), trace.first(TOKENS_FOR_RANKING) if trace else None, check)
    predicted = {}
    for (plan, figures), use in zip(sized.items(), uses, strict=True):
        parts = breakdown(plan, figures.layer_context, depth=DEPTH, use=use)
        predicted[plan] = parts, prompt_seconds(plan, figures.layer_context), use
    found = []
    for choice, _, figures in candidates:
        parts, prompt, use = predicted[figures.plan]
        cards = [d for d in figures.plan.listed if d.origin is not Origin.LOOPBACK]
        on_cores = sum(
            t for name, t in parts.devices.items() if name not in [d.name for d in cards]
        )
        slower = on_cores * _thread_slowdown(choice.threads, _THREADS_THAT_FILL_RAM, cores)
        seconds = parts.time.total - on_cores + slower
        if not cards:
            prompt *= _thread_slowdown(choice.batch_threads, cores.physical, cores)
        speeds = Speeds(1 / seconds, 1 / prompt)
        found.append(Forecast(speeds, slower / seconds, parts.uploads / seconds, use))
    return found
