"""The speeds that the model predicts for candidates, before any is run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from layerdeck.base.cancel import Check
from layerdeck.fit import levers
from layerdeck.fit.paging import host_excess
from layerdeck.fit.space import Candidate
from layerdeck.hardware.cores import Cores
from layerdeck.hardware.machine import Origin
from layerdeck.speed.estimate import breakdown
from layerdeck.speed.experts.guess import CacheUse
from layerdeck.speed.prediction import uses_for_ranking
from layerdeck.speed.prompt import prompt_seconds
from layerdeck.speed.rates import Speeds


class Forecast(NamedTuple):
    speeds: Speeds
    host_share: float  # of a token's time
    upload_share: float
    use: CacheUse | None
    cpu_reads_prompts: bool


def forecasts(
    candidates: Sequence[Candidate], cores: Cores, depth: int, check: Check
) -> list[Forecast]:
    sized = {candidate.sized.plan: candidate.sized for candidate in candidates}
    uses = uses_for_ranking(list(sized), check)
    predicted = {}
    for (plan, figures), use in zip(sized.items(), uses, strict=True):
        context, paged = figures.layer_context, host_excess(figures)
        parts = breakdown(plan, context, paged, depth, use)
        predicted[plan] = parts, prompt_seconds(plan, context, paged=paged), use
    found = []
    for positions, _, figures in candidates:
        values = dict(positions)
        slowdowns = [lever.slowdown(values[lever.name], cores) for lever in levers.LEVERS]
        parts, prompt, use = predicted[figures.plan]
        cards = [d for d in figures.plan.listed if d.origin is not Origin.LOOPBACK]
        on_cores = sum(
            t for name, t in parts.devices.items() if name not in [d.name for d in cards]
        )
        slower = on_cores * math.prod(slowdown.generation for slowdown in slowdowns)
        seconds = parts.time.total - on_cores + slower
        if not cards:
            prompt *= math.prod(slowdown.prompt for slowdown in slowdowns)
        speeds = Speeds(1 / seconds, 1 / prompt)
        found.append(Forecast(speeds, slower / seconds, parts.uploads / seconds, use, not cards))
    return found
