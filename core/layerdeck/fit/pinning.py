"""Whether host memory has room for weights that are pinned, which the system can't take back."""

from layerdeck.hardware.host_memory import pinning_limit
from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Estimate

# Mapped weights give way when another program needs memory. Pinned ones must leave it some.
_LEFT_FOR_OTHERS = 1 / 16


def may_pin(estimate: Estimate) -> bool:
    """It is true for a plan that pins no weights."""
    pinned_buffers = {device.pinned_buffer for device in estimate.plan.listed}
    pinned = [buffer for buffer in estimate.buffers if buffer.name in pinned_buffers]
    if not any(buffer.weights for buffer in pinned):
        return True
    host = estimate.usage[CPU]
    limit = pinning_limit(host.device.capacity if host.device.virtual else None)
    if sum(buffer.total for buffer in pinned) > limit:
        return False
    return host.spare >= host.device.capacity * _LEFT_FOR_OTHERS
