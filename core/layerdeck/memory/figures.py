"""A plan's buffers, set against each device's capacity."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

from layerdeck.engine.build import BUILT_IN, Build
from layerdeck.hardware.buffers import Buffer, Owner
from layerdeck.hardware.machine import CPU, Device
from layerdeck.memory.growth import Growth
from layerdeck.plan.plan import Plan


class Certainty(Enum):
    INSTANT = "instant"  # weights by arithmetic, with the last known context and compute
    CONFIRMED = "confirmed"  # the engine's dry run of this very plan
    LIVE = "live"  # measured on a running model

    @property
    def word(self) -> str:
        return {"instant": "estimated", "live": "measured"}.get(self.value, self.value)


class Verdict(Enum):
    """Only FITS is ever shown in green."""

    FITS = "fits"
    OVER = "over"
    REFUSED = "refused"  # the engine would not load it
    UNKNOWN = "unknown"  # something that takes memory could not be sized


@dataclass(frozen=True)
class Usage:
    device: Device
    weights: int
    context: int
    compute: int
    shared: int = 0  # on the CPU: what devices without memory of their own take from the host's
    mapped: int = 0  # the weights that can page from disk

    @property
    def used(self) -> int:
        return self.weights + self.context + self.compute + self.shared

    @property
    def spare(self) -> int:
        """What is left above the headroom; negative when the plan doesn't fit."""
        return self.device.capacity - self.device.reserve - self.used

    @property
    def fits(self) -> bool:
        return self.spare >= 0

    @property
    def overflows(self) -> bool:
        """An idle device smaller than its headroom doesn't fit, but it harms no plan."""
        return self.used > 0 and not self.fits


@dataclass(frozen=True)
class Figures:
    plan: Plan
    certainty: Certainty
    buffers: tuple[Buffer, ...]
    layer_context: tuple[int, ...] = ()  # KV cache and state, for each block
    tensor_buffers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    flash_attention: bool = True
    caveats: tuple[str, ...] = ()  # what is approximate
    problem: str = ""  # why the engine couldn't confirm them
    build: Build = BUILT_IN  # the one that they hold for
    sized_by: Build = BUILT_IN  # the one that worked them out
    unsized: tuple[str, ...] = ()  # what takes memory and is not counted, each as a sentence
    refused: bool = False  # the engine would not load the plan; `problem` or a note says why
    growth: Growth = field(default_factory=Growth)  # of host memory, outside the buffers
    # The model's compute by buffer, as llama.cpp's own dry run gives it in the built-in engine.
    logged_compute: Mapping[str, int] = field(default_factory=dict)

    @property
    def companions(self) -> tuple[Buffer, ...]:
        """The buffers of what is loaded beside the model."""
        return tuple(buffer for buffer in self.buffers if buffer.owner is not Owner.MODEL)

    @cached_property
    def usage(self) -> dict[str, Usage]:
        devices = self.plan.machine.all
        borrowers = {device.name for device in devices if device.shares_host_memory}
        shared = sum(buffer.total for buffer in self.buffers if buffer.device in borrowers)
        usage = {}
        for device in devices:
            own = [buffer for buffer in self.buffers if buffer.device == device.name]
            usage[device.name] = Usage(
                device,
                sum(buffer.weights for buffer in own),
                sum(buffer.context for buffer in own),
                sum(buffer.compute for buffer in own),
                shared if device.name == CPU else 0,
                sum(buffer.weights for buffer in own if buffer.mapped),
            )
        return usage

    @property
    def fits(self) -> bool:
        """Whether what was counted is within capacity. `verdict` says whether that is all."""
        return not any(usage.overflows for usage in self.usage.values())

    @property
    def verdict(self) -> Verdict:
        if self.refused:
            return Verdict.REFUSED
        if not self.fits:
            return Verdict.OVER
        if self.unsized or self.problem or self.certainty is Certainty.INSTANT:
            return Verdict.UNKNOWN
        return Verdict.FITS

    @property
    def may_grow(self) -> int:
        """Host memory that a server takes only as it is used. No limit means all that is left."""
        return self.growth.total(unlimited=max(self.usage[CPU].spare, 0))

    @property
    def excess(self) -> int:
        return sum(-usage.spare for usage in self.usage.values() if usage.overflows)


def in_device_order(buffers: Iterable[Buffer], plan: Plan) -> tuple[Buffer, ...]:
    rank = {name: position for position, name in enumerate((*plan.machine.names, CPU))}
    return tuple(sorted(buffers, key=lambda b: (rank.get(b.device, -1), b.name)))
