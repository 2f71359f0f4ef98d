"""Searches the homes: which devices, in which order, with how many layers each."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, pairwise, permutations

from layerdeck.tune.fit.margin import refine
from layerdeck.tune.fit.packing import Packing, Reserve
from layerdeck.tune.fit.problem import Homes, Problem

_EXHAUSTIVE_WORK = 4000  # homes times pieces
_CLIMBED, _POLISHED = 2, 2
_UNTIDY_SHARE = 2e-3


def _cost(packing: Packing) -> float:
    return packing.cost


def _tidiness(packing: Packing) -> float:
    """Before polishing, a lucky fill can hide a tidy one that would end up as good."""
    return packing.cost * (1 + _UNTIDY_SHARE * packing.pins)


class Search:
    def __init__(
        self, problem: Problem, reserve: Reserve, most_cpu_stages: int | None = None
    ) -> None:
        self._problem, self._reserve = problem, reserve
        self._least = 0 if most_cpu_stages is None else problem.stages - most_cpu_stages
        self._packed: dict[Homes, Packing] = {}
        usable = [
            device
            for device in range(1, len(problem.devices))
            if problem.budgets[device] > 0 or device in problem.pinned_devices
        ]
        self._devices = sorted(usable, key=lambda d: (problem.pace[d], -problem.budgets[d]))[:15]

    def _pack(self, homes: Homes) -> Packing:
        if homes not in self._packed:
            packing = Packing(self._problem, homes, self._reserve).fill()
            if (
                packing.overflow
                and max(self._problem.pace[1:], default=0) > self._problem.pace[0] / 2
            ):
                other = Packing(self._problem, homes, self._reserve).fill(host_is_short=True)
                packing = min(packing, other, key=_cost)
            self._packed[homes] = packing
        return self._packed[homes]

    def _allowed(self, homes: Homes) -> bool:
        problem = self._problem
        return (self._least if homes else 0) <= sum(n for _, n in homes) <= problem.stages and all(
            count == 0 or (count > 0 and problem.can_be_home(device)) for device, count in homes
        )

    def _orders(self) -> list[Sequence[int]]:
        """The first device also does the prompt work for CPU weights, which takes room on it."""
        devices = self._devices
        if len(devices) <= 3:
            return list(permutations(devices))
        return [devices, sorted(devices, key=lambda d: -self._problem.budgets[d])]

    def _every_homes(self) -> Iterator[Homes]:
        stages = self._problem.stages
        for order in self._orders():
            for cuts in combinations(range(stages + len(order)), len(order)):
                counts = (b - a - 1 for a, b in pairwise((*cuts, stages + len(order))))
                yield tuple(zip(order, counts, strict=True))

    def _from_the_back(self, order: Sequence[int], with_experts: bool) -> Homes:
        """Later devices take the layers that they can hold, and the first what is left."""
        problem = self._problem
        extra = [[0] * problem.stages for _ in problem.devices]
        for piece in problem.pieces:
            for device in order:
                if piece.sizes[device] <= problem.budgets[device]:
                    wanted = not piece.is_expert or (with_experts and device != order[0])
                    extra[device][piece.stage] += piece.sizes[device] * wanted
        end, counts = problem.stages, []
        for device in reversed(order):
            room = problem.budgets[device] - problem.fixed[device]
            room -= self._reserve(device, device == order[0], end == problem.stages)
            first, own = end, problem.own[device]
            while first and problem.can_be_home(device):
                room -= own[first] - own[first - 1] + extra[device][first - 1]
                if room < 0:
                    break
                first -= 1
            counts.append(end - first)
            end = first
        return tuple(zip(order, reversed(counts), strict=True))

    def _starts(self) -> Iterator[Homes]:
        stages = self._problem.stages
        for order in self._orders():
            yield self._from_the_back(order, with_experts=True)
            yield self._from_the_back(order, with_experts=False)
            for share in (stages, 0):
                yield tuple((device, share * (device == order[0])) for device in order)
            budgets = [max(self._problem.budgets[device], 1) for device in order]
            counts = [stages * budget // sum(budgets) for budget in budgets]
            yield tuple(zip(order, (stages - sum(counts[1:]), *counts[1:]), strict=True))

    def _neighbours(self, homes: Homes, step: int) -> Iterator[Homes]:
        positions = range(-1, len(homes))  # -1 is the CPU
        for giver, taker in permutations(positions, 2):
            if len(homes) <= 4 or abs(giver - taker) == 1 or min(giver, taker) < 1:
                yield tuple(
                    (device, count + step * ((n == taker) - (n == giver)))
                    for n, (device, count) in enumerate(homes)
                )

    def _climb(self, best: Packing, key: Callable[[Packing], float]) -> None:
        for step in (8, 3, 1):
            while True:
                nearby = map(self._pack, filter(self._allowed, self._neighbours(best.homes, step)))
                better = min(nearby, key=key, default=best)
                if key(better) >= key(best):
                    break
                best = better

    def _leaders(self, key: Callable[[Packing], float], count: int) -> list[Packing]:
        return sorted(self._packed.values(), key=key)[:count]

    def best(self, near: Homes | None = None) -> Packing:
        """The fastest packing or, if none fits, the one that overflows least."""
        problem = self._problem
        cuts = (problem.stages + 1) ** len(self._devices)
        small = cuts * max(len(problem.pieces), 1) <= _EXHAUSTIVE_WORK
        starts = self._every_homes() if small else [near] if near else self._starts()
        for homes in filter(self._allowed, starts):
            self._pack(homes)
        if not self._packed:
            self._pack(tuple((device, 0) for device in self._devices))
        for key in () if small else (_tidiness, _cost):
            for start in self._leaders(key, _CLIMBED):
                self._climb(start, key)
        count = _EXHAUSTIVE_WORK // 10 // max(len(problem.pieces), 1) if small else _POLISHED
        finalists = (
            *self._leaders(_tidiness, _POLISHED),
            *self._leaders(_cost, max(count, _POLISHED)),
        )
        polished = sorted((packing.polish() for packing in dict.fromkeys(finalists)), key=_cost)
        best = polished[0]
        for packing in () if best.overflow else polished:
            best = min(best, refine(packing, best.cost), key=_cost)
        return best
