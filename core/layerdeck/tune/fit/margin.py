"""Re-places the pieces at the margin of a packing by branch and bound.

Exchanges between two devices miss gains that take a chain of moves over three.
"""

from collections import defaultdict

from layerdeck.tune.fit.packing import Packing

_MOST_PIECES = 14
_MOST_NODES = 3000


def _marginal_pieces(packing: Packing) -> list[int]:
    """Those of the stages that are placed unlike their neighbours, in the problem's order."""
    held: dict[int, list[int]] = defaultdict(list)
    for index, piece in enumerate(packing.problem.pieces):
        held[piece.stage].append(index)
    placed = {stage: [packing.targets[index] for index in held[stage]] for stage in held}

    def alike_neighbours(stage: int) -> int:
        return sum(placed.get(stage + step, placed[stage]) == placed[stage] for step in (-1, 1))

    ranked = [index for stage in sorted(held, key=alike_neighbours) for index in held[stage]]
    return sorted(ranked[:_MOST_PIECES])


class _Margin:
    def __init__(self, packing: Packing, to_beat: float) -> None:
        self._packing, self._problem, self._to_beat = packing, packing.problem, to_beat
        self._free = _marginal_pieces(packing)
        self._devices = sorted((0, *packing.order), key=self._problem.pace.__getitem__)
        self._nodes = 0
        self._best = [packing.targets[index] for index in self._free]
        pieces = [self._problem.pieces[index] for index in self._free]
        sizes = [max(piece.sizes[0] or min(piece.sizes[1:], default=0), 1) for piece in pieces]
        self._loads = [(piece.read, size) for piece, size in zip(pieces, sizes, strict=True)]

    def _least_seconds(self, depth: int) -> float:
        """For the pieces that are left, if they could be cut and crossings were free."""
        devices, seconds = iter(self._devices), 0.0
        device, room = -1, 0
        for read, size in self._loads[depth:]:
            left = size
            while left:
                if room <= 0:
                    device = next(devices)
                    room = self._packing.room(device) if device else 1 << 62
                    continue
                taken = min(left, room)
                seconds += read * taken / size * self._problem.pace[device]
                left, room = left - taken, room - taken
        return seconds

    def _branch(self, depth: int, seconds: float, away: frozenset[tuple[int, int]]) -> None:
        packing, problem = self._packing, self._problem
        self._nodes += 1
        if self._nodes > _MOST_NODES or seconds + self._least_seconds(depth) >= self._to_beat:
            return
        if depth == len(self._free):
            if (cost := packing.evaluate()) < self._to_beat - 1e-12:
                self._to_beat, self._best = cost, [packing.targets[i] for i in self._free]
            return
        index = self._free[depth]
        piece, before = problem.pieces[index], problem.pieces[self._free[depth - 1]]
        home, devices = packing.home_of[piece.stage], self._devices
        if depth and (before.stage, before.sizes) == (piece.stage, piece.sizes):
            devices = devices[devices.index(packing.targets[self._free[depth - 1]]) :]  # twins
        for device in devices:
            if device and (
                piece.sizes[device] > packing.room(device) or (piece.stays_near and device != home)
            ):
                continue
            added = piece.read * problem.pace[device]
            if device != home and (piece.stage, device) not in away:
                added += 2 * max(problem.crossing[device], problem.crossing[home])
            packing.shift((index,), 0, device)
            self._branch(depth + 1, seconds + added, away | {(piece.stage, device)})
            packing.shift((index,), device, 0)

    def solve(self) -> None:
        packing = self._packing
        for index in self._free:
            packing.shift((index,), packing.targets[index], 0)
        self._branch(0, *packing.seconds(without=set(self._free)))
        for index, device in zip(self._free, self._best, strict=True):
            packing.shift((index,), 0, device)
        packing.cost = packing.evaluate()


def refine(packing: Packing, to_beat: float) -> Packing:
    """Change the packing only if that brings its cost under `to_beat`."""
    _Margin(packing, min(to_beat, packing.cost)).solve()
    return packing
