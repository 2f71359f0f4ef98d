"""Estimates speed from the bytes that each token reads on each device."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from layerdeck.hardware.machine import CPU, Device, Origin
from layerdeck.model.model import Model
from layerdeck.model.roles import Role
from layerdeck.plan.placement import cache_homes, place
from layerdeck.plan.plan import Plan
from layerdeck.tune.speed.bandwidth import GIGA, bandwidths

LAYER_SECONDS = 60e-6  # kernel launches and small ops
TYPICAL_TOKENS = 2048  # in the cache, while a reply is written
_CROSSING_SECONDS, _NETWORK_CROSSING_SECONDS = 25e-6, 400e-6
_BUS = 20 * GIGA  # PCIe 4.0 x16, as reached in practice
# Prompt batches are bound by arithmetic, which goes with memory bandwidth on real hardware.
_OPERATIONS_PER_BYTE = {"cpu": 10, "gpu": 50, "npu": 30}
_UNCALIBRATED_SPREAD, _CALIBRATED_SPREAD = 1.5, 1.15


@lru_cache(8)
def bytes_per_token(model: Model) -> tuple[float, ...]:
    """What one token reads of each tensor. Of an embedding table that is one row."""
    return tuple(
        0.0
        if tensor.unused or tensor.role is Role.EMBEDDINGS
        else tensor.nbytes * (model.active_share if tensor.is_expert else 1)
        for tensor in model.tensors
    )


def cache_share(plan: Plan) -> float:
    """The part of the KV cache that a typical token reads."""
    return min(TYPICAL_TOKENS / plan.context, 1.0)


def crossing_seconds(device: Device) -> float:
    """What it costs a token to enter or leave a device."""
    remote = device.origin is Origin.REMOTE and not device.endpoint.startswith(
        ("127.", "localhost")
    )
    return _NETWORK_CROSSING_SECONDS if remote else _CROSSING_SECONDS


def traffic(plan: Plan, layer_context: Sequence[int] = ()) -> dict[str, float]:
    """The bytes that one token reads on each device."""
    placement = place(plan)
    read = dict.fromkeys((CPU, *plan.devices), 0.0)
    for device, size in zip(placement.devices, bytes_per_token(plan.model), strict=True):
        read[device or CPU] += size
    if tied := plan.model.tied_embedding:
        read[placement.output] += tied.nbytes
    for home, size in zip(cache_homes(plan), layer_context, strict=False):
        read[home] += size * cache_share(plan)
    return read


def _crossings(plan: Plan) -> float:
    """A token changes device between homes, and goes there and back for what is held away."""
    placement = place(plan)
    cost = {device.name: crossing_seconds(device) for device in (plan.machine.cpu, *plan.listed)}
    seconds, previous = 0.0, CPU
    for stage, home in enumerate(plan.homes):
        held: Collection[str | None] = {placement.output}
        if stage < plan.model.layer_count:
            held = {placement.devices[tensor.index] for tensor in plan.model.layers[stage]}
        for away in held:
            if away and away != home:
                seconds += 2 * max(cost[home], cost[away])
        if home != previous:
            seconds += max(cost[home], cost[previous])
        previous = home
    return seconds


class TokenTime(NamedTuple):
    """Seconds for one generated token, in the two parts that a calibration scales apart."""

    host: float
    rest: float

    @property
    def total(self) -> float:
        return self.host + self.rest


def token_time(plan: Plan, layer_context: Sequence[int] = ()) -> TokenTime:
    speeds = bandwidths(plan.machine)
    seconds = {name: size / speeds[name] for name, size in traffic(plan, layer_context).items()}
    fixed = LAYER_SECONDS * plan.model.used_layer_count + _crossings(plan)
    return TokenTime(seconds.pop(CPU), sum(seconds.values()) + fixed)


def prompt_seconds(plan: Plan) -> float:
    """Seconds for each token of a long prompt. It ranks plans, and is too rough to show."""
    model, speeds = plan.model, bandwidths(plan.machine)
    batch = min(plan.settings.micro_batch, plan.settings.batch, plan.context)
    helper = next((d for d in plan.listed if d.backend.offloads != "never"), None)
    helper = helper if plan.settings.op_offload else None
    held: Counter[str] = Counter()
    for tensor, device in zip(model.tensors, place(plan).devices, strict=True):
        if device and tensor.layer is not None:
            held[device] += tensor.nbytes
    operations_per_byte = 2 * model.parameters / max(model.nbytes, 1)
    seconds = (LAYER_SECONDS * model.used_layer_count + _crossings(plan)) / batch
    for name, read in traffic(plan).items():
        worker = helper if name == CPU and helper else plan.machine[name]
        copied = worker.name != name and not worker.shares_host_memory
        seconds += held[name] / (_BUS if copied else speeds[worker.name]) / batch
        seconds += (
            read * operations_per_byte / (speeds[worker.name] * _OPERATIONS_PER_BYTE[worker.kind])
        )
    return seconds


class Speed(NamedTuple):
    """Tokens a second."""

    low: float
    likely: float
    high: float
    calibrated: bool

    def __str__(self) -> str:
        digits = int(self.low < 10)
        basis = "calibrated estimate" if self.calibrated else "estimate"
        return f"{self.low:.{digits}f}–{self.high:.{digits}f} tokens/s ({basis})"


@dataclass(frozen=True)
class Calibration:
    """How much longer than predicted the two parts of a token really took."""

    host: float = 1.0
    rest: float = 1.0
    runs: int = 0

    def speed(self, time: TokenTime) -> Speed:
        likely = 1 / max(self.host * time.host + self.rest * time.rest, 1e-9)
        spread = _CALIBRATED_SPREAD if self.runs else _UNCALIBRATED_SPREAD
        return Speed(likely / spread, likely, likely * spread, bool(self.runs))


def calibrate(runs: Iterable[tuple[TokenTime, float]]) -> Calibration:
    """From (predicted time, measured tokens a second) pairs, by least squares of relative error."""
    rows = [
        (time.host * speed, time.rest * speed) for time, speed in runs if speed > 0 < time.total
    ]
    if not rows:
        return Calibration()
    hh, hr, rr = (sum(row[i] * row[j] for row in rows) for i, j in ((0, 0), (0, 1), (1, 1)))
    h, r = (sum(row[i] for row in rows) for i in (0, 1))
    # Runs with nearly the same placement can't tell the two parts apart.
    if (determinant := hh * rr - hr * hr) > 1e-3 * hh * rr:
        host, rest = (h * rr - r * hr) / determinant, (r * hh - h * hr) / determinant
        if host > 0 and rest > 0:
            return Calibration(host, rest, len(rows))
    both = (h + r) / (hh + 2 * hr + rr)
    return Calibration(both, both, len(rows))
