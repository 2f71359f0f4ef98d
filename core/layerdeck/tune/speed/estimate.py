"""Estimates speed from the bytes that each token reads on each device."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from layerdeck.hardware.machine import CPU, Device, Origin
from layerdeck.model.model import Model, Tensor
from layerdeck.model.roles import Role
from layerdeck.plan.placement import cache_homes, place
from layerdeck.plan.plan import Plan
from layerdeck.tune.speed.bandwidth import GIGA, bandwidths

LAYER_SECONDS = 60e-6  # kernel launches and small ops
TYPICAL_TOKENS = 2048  # in the cache, while a reply is written
_CROSSING_SECONDS = 25e-6
_NETWORK_CROSSING_SECONDS = 400e-6
_BUS_BANDWIDTH = 20 * GIGA  # PCIe 4.0 x16, as reached in practice
_DISK_BANDWIDTH = 2 * GIGA  # a guess at an NVMe drive that serves page faults
# Prompts are bound by arithmetic. We know only a device's bandwidth, but on real hardware the two
# go together: this is the operations it does in the time that it takes to read one byte.
_OPERATIONS_PER_BYTE = {"cpu": 10, "gpu": 50, "npu": 30}
_OPERATIONS_PER_PARAMETER = 2  # a multiplication and an addition
# The range shown is the likely speed divided and multiplied by the spread.
_UNCALIBRATED_SPREAD = 1.5
_CALIBRATED_SPREAD = 1.15
_SHORTEST_TOKEN_SECONDS = 1e-9  # It keeps a speed finite.
_DECIMAL_SHOWN_BELOW = 10  # tokens a second
# Runs can tell the host's time from the rest only if they mix the two differently. The measure
# of that goes from 0, for the same mix in every run, to 1.
_LEAST_VARIETY = 1e-3


def _bytes_read(model: Model, tensor: Tensor) -> float:
    if tensor.unused or tensor.role is Role.EMBEDDINGS:
        return 0.0  # A token reads one row of an embedding table, which is too little to count.
    if (tensor.layer or 0) >= model.trunk_layer_count:
        return 0.0  # Only drafts pass the next-token blocks, and their gain is not estimated.
    if tensor.is_expert:
        return tensor.nbytes * model.active_share
    return tensor.nbytes


@lru_cache(8)
def bytes_per_token(model: Model) -> tuple[float, ...]:
    """What one token reads of each tensor."""
    return tuple(_bytes_read(model, tensor) for tensor in model.tensors)


def cache_share(plan: Plan) -> float:
    """The part of the KV cache that a typical token reads."""
    return min(TYPICAL_TOKENS / plan.context, 1.0)


def crossing_seconds(device: Device) -> float:
    """What it costs a token to enter or leave a device."""
    on_this_computer = device.endpoint.startswith(("127.", "localhost"))
    if device.origin is Origin.REMOTE and not on_this_computer:
        return _NETWORK_CROSSING_SECONDS
    return _CROSSING_SECONDS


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


def _all_crossings_seconds(plan: Plan) -> float:
    """A token changes device between homes, and goes there and back for what is held away."""
    placement = place(plan)
    cost = {device.name: crossing_seconds(device) for device in (plan.machine.cpu, *plan.listed)}
    seconds = 0.0
    previous = CPU  # A token starts on the CPU, where the input is.
    for stage, home in enumerate(plan.homes):
        holders: Collection[str | None]
        if stage < plan.model.layer_count:
            holders = {placement.devices[tensor.index] for tensor in plan.model.layers[stage]}
        else:
            holders = {placement.output}
        for holder in holders:
            if holder is not None and holder != home:
                seconds += 2 * max(cost[home], cost[holder])
        if home != previous:
            seconds += max(cost[home], cost[previous])
        previous = home
    return seconds


def _fixed_seconds(plan: Plan) -> float:
    """What a pass through the model costs, however many bytes or tokens it handles."""
    return LAYER_SECONDS * plan.model.trunk_layer_count + _all_crossings_seconds(plan)


class TokenTime(NamedTuple):
    """Seconds for one generated token, in the two parts that a calibration scales apart."""

    host: float
    rest: float

    @property
    def total(self) -> float:
        return self.host + self.rest


def paged_share_read(model: Model) -> float:
    """The part that a token reads of the weights for which host memory has no room."""
    return model.active_share if model.is_moe else 1.0


def token_time(plan: Plan, layer_context: Sequence[int] = (), paged: int = 0) -> TokenTime:
    """`paged` is the bytes of weights that come from disk."""
    speeds = bandwidths(plan.machine)
    seconds = {name: size / speeds[name] for name, size in traffic(plan, layer_context).items()}
    host = seconds.pop(CPU) + paged * paged_share_read(plan.model) / _DISK_BANDWIDTH
    return TokenTime(host, rest=sum(seconds.values()) + _fixed_seconds(plan))


def _prompt_device(plan: Plan, holder: str) -> Device:
    """The device that computes a prompt with the weights that `holder` has.

    The engine hands the CPU's work to the first device that takes offloaded ops.
    """
    if holder == CPU and plan.settings.op_offload:
        for device in plan.listed:
            if device.backend.offloads != "never":
                return device
    return plan.machine[holder]


def _layer_bytes_held(plan: Plan) -> Counter[str]:
    held: Counter[str] = Counter()
    for tensor, device in zip(plan.model.tensors, place(plan).devices, strict=True):
        if device is not None and tensor.layer is not None:
            held[device] += tensor.nbytes
    return held


def prompt_seconds(plan: Plan) -> float:
    """Seconds for each token of a long prompt. It ranks plans, and is too rough to show.

    A batch reads all of the layers' weights once, and its tokens share that time. The arithmetic
    is done for each token.
    """
    model, speeds = plan.model, bandwidths(plan.machine)
    batch = min(plan.settings.micro_batch, plan.settings.batch, plan.context)
    held = _layer_bytes_held(plan)
    operations_per_weight_byte = _OPERATIONS_PER_PARAMETER * model.parameters / max(model.nbytes, 1)
    seconds = _fixed_seconds(plan) / batch
    for holder, read in traffic(plan).items():
        worker = _prompt_device(plan, holder)
        crosses_the_bus = worker.name != holder and not worker.shares_host_memory
        bandwidth = _BUS_BANDWIDTH if crosses_the_bus else speeds[worker.name]
        seconds += held[holder] / bandwidth / batch
        operations_per_second = speeds[worker.name] * _OPERATIONS_PER_BYTE[worker.kind]
        seconds += read * operations_per_weight_byte / operations_per_second
    return seconds


class Speed(NamedTuple):
    """Tokens a second."""

    low: float
    likely: float
    high: float
    calibrated: bool

    def __str__(self) -> str:
        digits = 1 if self.low < _DECIMAL_SHOWN_BELOW else 0
        basis = "calibrated estimate" if self.calibrated else "estimate"
        return f"{self.low:.{digits}f}–{self.high:.{digits}f} tokens/s ({basis})"


@dataclass(frozen=True)
class Calibration:
    """How much longer than predicted the two parts of a token really took."""

    host: float = 1.0
    rest: float = 1.0
    runs: int = 0

    def speed(self, time: TokenTime) -> Speed:
        seconds = self.host * time.host + self.rest * time.rest
        likely = 1 / max(seconds, _SHORTEST_TOKEN_SECONDS)
        calibrated = self.runs > 0
        spread = _CALIBRATED_SPREAD if calibrated else _UNCALIBRATED_SPREAD
        return Speed(likely / spread, likely, likely * spread, calibrated)


class _RelativeTime(NamedTuple):
    """The two predicted parts of a token, each as a share of the time that was measured."""

    host: float
    rest: float


def calibrate(runs: Iterable[tuple[TokenTime, float]]) -> Calibration:
    """From (predicted time, measured tokens a second) pairs, by least squares of relative error.

    Perfect factors would make `host_factor * row.host + rest_factor * row.rest` 1 for every run.
    """
    rows = [
        _RelativeTime(time.host * speed, time.rest * speed)
        for time, speed in runs
        if speed > 0 and time.total > 0
    ]
    if not rows:
        return Calibration()
    host_sum = sum(row.host for row in rows)
    rest_sum = sum(row.rest for row in rows)
    host_squares = sum(row.host * row.host for row in rows)
    rest_squares = sum(row.rest * row.rest for row in rows)
    products = sum(row.host * row.rest for row in rows)
    # Cramer's rule solves the two normal equations.
    determinant = host_squares * rest_squares - products * products
    if determinant > _LEAST_VARIETY * host_squares * rest_squares:
        host_factor = (host_sum * rest_squares - rest_sum * products) / determinant
        rest_factor = (rest_sum * host_squares - host_sum * products) / determinant
        if host_factor > 0 and rest_factor > 0:
            return Calibration(host_factor, rest_factor, len(rows))
    # The runs don't tell the two parts apart, so one factor scales both.
    factor = (host_sum + rest_sum) / (host_squares + 2 * products + rest_squares)
    return Calibration(factor, factor, len(rows))
