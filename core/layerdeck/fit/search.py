"""Searches the homes: which devices, in which order, with how many stages each."""

from collections.abc import Callable, Iterable

from layerdeck.fit import splits
from layerdeck.fit.exchange import polish
from layerdeck.fit.homes import CPU_NUMBER, Homes, offloaded_stages
from layerdeck.fit.margin import refine
from layerdeck.fit.packing import Packing
from layerdeck.fit.problem import Problem
from layerdeck.fit.reserves import Reserves

# Work is counted as packings times the pieces in each. A problem is small if trying every split
# takes no more than the first figure, and it may then spend the second on its finalists.
_EXHAUSTIVE_WORK = 4000
_FINALIST_WORK = 400
# These are how many packings, by each of the two scores, are climbed from and are polished.
_CLIMB_STARTS = 2
_FINALISTS = 2
_CLIMB_STEPS = (8, 3, 1)  # stages moved at a time
_STRICT_PIN_PENALTY = 2e-3  # a share of the cost, for each pin
# A device that isn't this many times as fast as the CPU may be passed over by a greedy fill.
_CLEAR_SPEEDUP = 2

Score = Callable[[Packing], float]


def _cost(packing: Packing) -> float:
    return packing.cost


def _cost_with_strict_pins(packing: Packing) -> float:
    """A second score, which favours short rules.

    A greedy fill can lead only because its many pinned pieces happen to leave no gap. One with
    few pins is often as fast once it is polished, so it must stay in the running.
    """
    return packing.cost * (1 + _STRICT_PIN_PENALTY * packing.pin_count)


class Search:
    """One search, for the reserves as they are now."""

    def __init__(
        self, problem: Problem, reserves: Reserves, most_cpu_stages: int | None = None
    ) -> None:
        self._problem = problem
        self._reserves = reserves
        self._devices = problem.usable_devices()
        self._packed: dict[Homes, Packing] = {}
        self._least_offloaded = 0
        if most_cpu_stages is not None and self._devices:
            self._least_offloaded = problem.stage_count - most_cpu_stages

    def best(self, start: Homes | None = None) -> Packing:
        """The fastest packing or, if none fits, the one that overflows least.

        A large problem climbs from `start`, if there is one, in place of its own first guesses.
        """
        problem = self._problem
        piece_count = max(len(problem.pieces), 1)
        rough_split_count = (problem.stage_count + 1) ** len(self._devices)
        if rough_split_count * piece_count <= _EXHAUSTIVE_WORK:
            self._pack_starts(splits.every_split(problem))
            return self._improve_finalists(max(_FINALIST_WORK // piece_count, _FINALISTS))
        self._pack_starts([start] if start else splits.first_guesses(problem, self._reserves))
        for score in (_cost_with_strict_pins, _cost):
            for packing in self._leaders(score, _CLIMB_STARTS):
                self._climb(packing, score)
        return self._improve_finalists(_FINALISTS)

    def _allowed(self, homes: Homes) -> bool:
        for share in homes:
            if share.stages < 0:
                return False
            if share.stages > 0 and not self._problem.can_be_home(share.device):
                return False
        return self._least_offloaded <= offloaded_stages(homes) <= self._problem.stage_count

    def _has_slow_device(self) -> bool:
        per_byte = self._problem.seconds_per_byte
        slowest = max((per_byte[device] for device in self._devices), default=0)
        return slowest > per_byte[CPU_NUMBER] / _CLEAR_SPEEDUP

    def _pack(self, homes: Homes) -> Packing:
        """The greedy packing of these homes. Each is made once, and kept as a candidate."""
        if homes in self._packed:
            return self._packed[homes]
        packing = Packing(self._problem, homes, self._reserves)
        packing.fill()
        if (packing.overflow > 0 or packing.paged > 0) and self._has_slow_device():
            # The host may be overflowing while a slow device stands empty.
            relieved = Packing(self._problem, homes, self._reserves)
            relieved.fill(relieve_host=True)
            packing = min(packing, relieved, key=_cost)
        self._packed[homes] = packing
        return packing

    def _pack_allowed(self, candidates: Iterable[Homes]) -> list[Packing]:
        return [self._pack(homes) for homes in candidates if self._allowed(homes)]

    def _pack_starts(self, starts: Iterable[Homes]) -> None:
        if not self._pack_allowed(starts):
            self._pack(splits.all_on_cpu(self._devices))

    def _leaders(self, score: Score, count: int) -> list[Packing]:
        return sorted(self._packed.values(), key=score)[:count]

    def _climb(self, current: Packing, score: Score) -> None:
        """Go to the best neighbour until none is better, and then again with a smaller step."""
        for step in _CLIMB_STEPS:
            while True:
                nearby = self._pack_allowed(splits.neighbours(current.homes, step))
                best_nearby = min(nearby, key=score, default=current)
                if score(best_nearby) >= score(current):
                    break
                current = best_nearby

    def _improve_finalists(self, count_by_cost: int) -> Packing:
        """Spend the slower methods on the leading packings only, and return the best of them."""
        finalists = self._leaders(_cost_with_strict_pins, _FINALISTS)
        finalists += [p for p in self._leaders(_cost, count_by_cost) if p not in finalists]
        for packing in finalists:
            polish(packing)
        finalists.sort(key=_cost)
        best = finalists[0]
        if best.overflow > 0:
            return best
        for packing in finalists:
            refine(packing, best.cost)
            best = min(best, packing, key=_cost)
        return best
