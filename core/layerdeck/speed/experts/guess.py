"""What becomes of the lookups in an expert cache, and a range for that where there is no trace."""

from collections.abc import Sequence
from typing import NamedTuple

from layerdeck.plan.plan import Plan
from layerdeck.speed.experts.pools import Pool, experts_per_token, pools_of

# Two curves of the share of experts held, which enclose the hit rates posted for five models.
_WORST_EXPONENT, _BEST_EXPONENT = 0.55, 8.5
_LIKELY_EXPONENT = 5.0  # The second curve with this one runs through the middle of them.
# A pool that holds only two tokens' experts may do no better than chance. From four it does.
_TOO_FEW_TOKENS, _ENOUGH_TOKENS = 2, 4


class CacheUse(NamedTuple):
    """Shares of the bytes that a token needs from the cached layers. The rest are uploaded."""

    hits: float
    on_cpu: float
    low: float  # These bound the hits. They are equal to them where a trace was replayed.
    high: float
    chance: float = 0.0  # the hits if every expert were as likely as any other, and no trace says

    def at(self, hits: float) -> "CacheUse":
        """The same cache at another hit rate."""
        cpu_share = self.on_cpu / (1 - self.hits) if self.hits < 1 else 0.0
        return self._replace(hits=hits, on_cpu=(1 - hits) * cpu_share)

    @property
    def uploaded(self) -> float:
        return max(1 - self.hits - self.on_cpu, 0.0)

    @property
    def is_replayed(self) -> bool:
        return self.low == self.high

    def __str__(self) -> str:
        if self.is_replayed:
            return f"{self.hits:.0%} hits"
        return f"{self.low:.0%}–{self.high:.0%} hits (a range, with no trace)"


def guess_for_pools(pools: Sequence[Pool], used: int, cpu_share: float) -> CacheUse | None:
    """None if nothing is cached."""
    chance = low = likely = high = total = 0.0
    for pool in (pool for pool in pools if pool.expert_slots):
        held, weight = pool.held_share, len(pool.layers) * pool.expert_bytes
        tokens = pool.expert_slots / (used * len(pool.layers))
        reuse = min(max((tokens - _TOO_FEW_TOKENS) / (_ENOUGH_TOKENS - _TOO_FEW_TOKENS), 0), 1)
        worst = held + reuse * (held**_WORST_EXPONENT - held)
        chance += weight * held
        low += weight * worst
        likely += weight * (worst + reuse * max(1 - (1 - held) ** _LIKELY_EXPONENT - worst, 0))
        high += weight * max(1 - (1 - held) ** _BEST_EXPONENT, worst)
        total += weight
    if not total:
        return None
    hits = likely / total
    return CacheUse(hits, (1 - hits) * cpu_share, low / total, high / total, chance / total)


def guess_use(plan: Plan) -> CacheUse | None:
    if not plan.settings.moe_cache_mib:
        return None
    share = plan.settings.moe_cache_cpu_share
    return guess_for_pools(pools_of(plan), experts_per_token(plan.model), share)
