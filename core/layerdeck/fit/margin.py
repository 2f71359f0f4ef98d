"""Places the pieces at the margin of a packing again, by branch and bound.

The margin is where the placement changes from one stage to the next, as where a device runs out
of room. Exchanges between two devices miss the gains there that take a chain of moves over three.
"""

from collections import defaultdict
from typing import NamedTuple

from layerdeck.fit.homes import CPU_NUMBER
from layerdeck.fit.packing import ROUNDING_SECONDS, Packing
from layerdeck.fit.problem import Piece, Trip

_MOST_PIECES = 14
_MOST_NODES = 3000
# The bound lets the CPU take whatever the faster devices can't.
_CPU_ROOM = 1 << 80  # more than all the pieces, even if they never fit


class _Load(NamedTuple):
    """A piece as the bound sees it, with one size for all devices."""

    read: float
    size: int


def _load(piece: Piece) -> _Load:
    size = piece.sizes[CPU_NUMBER]
    if size == 0:
        # A tied output adds nothing to the CPU, but it does take room on any other device.
        size = sum(tensor.nbytes for tensor in piece.tensors)
    return _Load(piece.read, max(size, 1))


def _marginal_pieces(packing: Packing) -> list[int]:
    """The pieces of the stages that are placed least like their neighbours, as sorted indices."""
    indices_of: dict[int, list[int]] = defaultdict(list)
    targets_of: dict[int, list[int]] = defaultdict(list)
    for index, piece in enumerate(packing.problem.pieces):
        indices_of[piece.stage].append(index)
        targets_of[piece.stage].append(packing.targets[index])

    def unlike_neighbours(stage: int) -> int:
        neighbours = [other for other in (stage - 1, stage + 1) if other in targets_of]
        return len([other for other in neighbours if targets_of[other] != targets_of[stage]])

    stages = sorted(indices_of, key=unlike_neighbours, reverse=True)
    ranked = [index for stage in stages for index in indices_of[stage]]
    return sorted(ranked[:_MOST_PIECES])


class _BranchAndBound:
    """Decides the marginal pieces one by one. `depth` is the number decided so far.

    A piece waits on the CPU until it is decided, so that it takes no room on a device.
    """

    def __init__(self, packing: Packing, cost_to_beat: float) -> None:
        self._packing = packing
        self._problem = problem = packing.problem
        self._cost_to_beat = cost_to_beat
        self._indices = _marginal_pieces(packing)
        self._pieces = [problem.pieces[index] for index in self._indices]
        self._loads = [_load(piece) for piece in self._pieces]
        self._fastest_first = sorted(
            (CPU_NUMBER, *packing.order), key=lambda device: problem.seconds_per_byte[device]
        )
        self._best_targets = self._current_targets()
        self._nodes = 0

    def solve(self) -> None:
        packing = self._packing
        for index in self._indices:
            packing.move((index,), packing.targets[index], CPU_NUMBER)
        rest = packing.timing(without=set(self._indices))
        self._branch(0, rest.seconds, rest.trips)
        for index, device in zip(self._indices, self._best_targets, strict=True):
            packing.move((index,), CPU_NUMBER, device)
        packing.cost = packing.evaluate()

    def _current_targets(self) -> list[int]:
        return [self._packing.targets[index] for index in self._indices]

    def _branch(self, depth: int, seconds: float, trips: frozenset[Trip]) -> None:
        """`seconds` and `trips` are those of everything but the undecided pieces."""
        packing, problem = self._packing, self._problem
        self._nodes += 1
        if self._nodes > _MOST_NODES or seconds + self._least_seconds(depth) >= self._cost_to_beat:
            return
        if depth == len(self._pieces):
            self._keep_if_best()
            return
        index, piece = self._indices[depth], self._pieces[depth]
        home = packing.home_of[piece.stage]
        for device in self._devices_to_try(depth):
            if device != CPU_NUMBER:
                if piece.sizes[device] > packing.room(device):
                    continue
                if piece.home_or_cpu_only and device != home:
                    continue
            added = piece.read * problem.seconds_per_byte[device]
            trip = problem.trips[piece.stage][device]
            if device != home and trip not in trips:
                added += problem.trip_seconds[home][device]
            packing.move((index,), CPU_NUMBER, device)
            self._branch(depth + 1, seconds + added, trips | {trip})
            packing.move((index,), device, CPU_NUMBER)

    def _keep_if_best(self) -> None:
        cost = self._packing.evaluate()
        if cost < self._cost_to_beat - ROUNDING_SECONDS:
            self._cost_to_beat = cost
            self._best_targets = self._current_targets()

    def _devices_to_try(self, depth: int) -> list[int]:
        """Swapping two equal pieces of a stage changes nothing, so only one order is tried."""
        devices = self._fastest_first
        if depth == 0:
            return devices
        piece, previous = self._pieces[depth], self._pieces[depth - 1]
        if piece.stage != previous.stage or piece.sizes != previous.sizes:
            return devices
        previous_device = self._packing.targets[self._indices[depth - 1]]
        return devices[devices.index(previous_device) :]

    def _least_seconds(self, depth: int) -> float:
        """The bound: the undecided pieces' time if they could be cut up and trips were free."""
        devices = iter(self._fastest_first)
        seconds, seconds_per_byte, room = 0.0, 0.0, 0
        for read, size in self._loads[depth:]:
            left = size
            while left > 0:
                while room <= 0:
                    device = next(devices)
                    room = _CPU_ROOM if device == CPU_NUMBER else self._packing.room(device)
                    seconds_per_byte = self._problem.seconds_per_byte[device]
                taken = min(left, room)
                seconds += read * taken / size * seconds_per_byte
                left -= taken
                room -= taken
        return seconds


def refine(packing: Packing, cost_to_beat: float) -> None:
    """Change the packing only if that lowers its cost and brings it under `cost_to_beat`."""
    _BranchAndBound(packing, min(cost_to_beat, packing.cost)).solve()
