"""Plans whose weights exceed host memory, so that the system reads some from disk again."""

from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Estimate
from layerdeck.plan.plan import Plan
from layerdeck.speed.bandwidth import bandwidths
from layerdeck.speed.estimate import paged_share_read


def seconds_per_paged_byte(plan: Plan) -> float:
    """What the search charges for paging: as if those weights were read from memory twice.

    That is enough to fill the devices. At a disk's real price, the search would move attention and
    caches to the CPU only to close the last gap of a few MiB on a card.
    """
    return paged_share_read(plan.model) / bandwidths(plan.machine)[CPU]


def host_excess(estimate: Estimate) -> int:
    usage = estimate.usage[CPU]
    return -usage.spare if usage.overflows else 0


def device_excess(estimate: Estimate) -> int:
    return estimate.excess - host_excess(estimate)


def load_mode_pages(plan: Plan) -> bool:
    """Weights that are copied or locked into memory can't be dropped and read again."""
    return plan.maps_weights and "mlock" not in plan.settings.load_mode


def fits_with_paging(estimate: Estimate) -> bool:
    """Whether the devices are within budget, and all that the host lacks can come from disk."""
    if estimate.has_room:
        return True
    if device_excess(estimate) > 0 or not load_mode_pages(estimate.plan):
        return False
    return host_excess(estimate) <= estimate.usage[CPU].mapped
