"""A time that no placement on some devices can beat. It tells which searches can be spared."""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

from layerdeck.fit.homes import CPU_NUMBER
from layerdeck.fit.problem import Problem
from layerdeck.speed.estimate import layer_seconds


class _Load(NamedTuple):
    """A core or a piece, at the smallest size that it has on any device."""

    read: float
    size: int


class Bound:
    """It pretends that weights can be cut anywhere and that no device needs a reserve."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        devices = problem.usable_devices()
        self._least_bytes = sum(problem.fixed_bytes)
        self._loads: list[_Load] = []
        for piece in problem.pieces:
            self._add(piece.read, (piece.sizes[device] for device in devices))
            self._least_bytes += min(piece.sizes)
        for stage, read in enumerate(problem.core_reads):
            self._add(read, (problem.core_sums[device].at_home(stage) for device in devices))
            self._least_bytes += min(
                sums.at_home(stage) + sums.on_cpu(stage) for sums in problem.core_sums
            )
        self._loads.sort(key=lambda load: load.read / load.size, reverse=True)

    def _add(self, read: float, sizes: Iterable[int]) -> None:
        self._loads.append(_Load(read, max(min(sizes, default=1), 1)))

    def _reading_seconds(self, devices: Collection[int]) -> float:
        """What is read most for its size goes to the fastest device, and the rest to the CPU."""
        problem, per_byte = self._problem, self._problem.seconds_per_byte
        faster = [device for device in devices if per_byte[device] < per_byte[CPU_NUMBER]]
        faster.sort(key=lambda device: per_byte[device])
        rooms = {n: max(problem.budgets[n] - problem.fixed_bytes[n], 0) for n in faster}
        seconds = 0.0
        for read, size in self._loads:
            left = size
            for device, room in rooms.items():
                taken = min(left, room)
                seconds += read * taken / size * per_byte[device]
                rooms[device] -= taken
                left -= taken
            seconds += read * left / size * per_byte[CPU_NUMBER]
        return seconds

    def seconds(self, devices: Collection[int]) -> float:
        """For a token that visits each of these devices. It is infinite if they are too small."""
        problem = self._problem
        with_own_memory = {CPU_NUMBER} | (set(devices) - problem.sharing_host_memory)
        lacking = self._least_bytes - sum(max(problem.budgets[n], 0) for n in with_own_memory)
        lacking -= sum(problem.devices[n].own_memory for n in devices)
        if lacking > 0 and not problem.paging:
            return math.inf
        return (
            self._reading_seconds(devices)
            + problem.fixed_seconds
            + layer_seconds(problem.plan.machine) * problem.plan.model.trunk_layer_count
            + sum(problem.crossing_seconds[n] for n in set(devices) - problem.pinned_devices)
            + max(lacking, 0) * problem.seconds_per_paged_byte
        )
