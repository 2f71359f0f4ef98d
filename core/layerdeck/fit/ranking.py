"""Compares confirmed plans."""

from typing import NamedTuple

from layerdeck.fit.paging import device_excess, host_excess, seconds_per_paged_byte
from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Estimate
from layerdeck.speed.estimate import breakdown, typical_depth


class Rank(NamedTuple):
    """The order of the fields makes the best plan sort first."""

    device_excess: int
    host_excess: int
    seconds: float

    @property
    def within_budget(self) -> bool:
        return self.device_excess == 0 and self.host_excess == 0


def rank(estimate: Estimate, paging: bool) -> Rank:
    """With `paging`, weights that the host has no room for cost time, and are no excess."""
    over = host_excess(estimate)
    paged = min(over, estimate.usage[CPU].weights) if paging else 0
    depth = typical_depth(estimate.plan)
    seconds = breakdown(estimate.plan, estimate.layer_context, depth=depth).time.total
    seconds += paged * seconds_per_paged_byte(estimate.plan)
    return Rank(device_excess(estimate), over - paged, seconds)
