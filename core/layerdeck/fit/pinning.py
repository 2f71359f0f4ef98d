"""Whether host memory has room for weights that are pinned, which the system can't take back."""

from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Estimate
from layerdeck.speed.bandwidth import pinning_limit

# Mapped weights give way when another program needs memory. Pinned ones must leave it some.
_LEFT_FOR_OTHERS = 1 / 16


def may_pin(estimate: Estimate) -> bool:
    """It is true for a plan that pins no weights."""
    pinned_buffers = {device.pinned_buffer for device in estimate.plan.listed}
    pinned = [buffer for buffer in estimate.buffers if buffer.name in pinned_buffers]
    if not any(buffer.weights for buffer in pinned):
        return True
    host = estimate.usage[CPU]
    if sum(buffer.total for buffer in pinned) > pinning_limit(host.device):
        return False
    return host.spare >= host.device.capacity * _LEFT_FOR_OTHERS
