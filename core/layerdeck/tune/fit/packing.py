"""Places the pieces of a problem, once the homes are chosen."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import combinations, product

from layerdeck.tune.fit.problem import Homes, Problem

# What a device needs beside tensors: (device, is listed first, is the output's home) -> bytes.
Reserve = Callable[[int, bool, bool], int]
_OVERFLOW_SECONDS = 1e-3  # for each byte: no speed makes up for not fitting
_PIN_SHARE = 5e-5  # of a token's time, for each piece that needs a pin: it keeps rules short
_EXCHANGED = 3
_MOST_BUNDLES = 120
_MOST_ROUNDS = 40
Bundle = tuple[tuple[int, ...], int, int, float]  # pieces, bytes here, bytes there, read


class Packing:
    def __init__(self, problem: Problem, homes: Homes, reserve: Reserve) -> None:
        self.problem, self.homes = problem, homes
        self.targets = [0] * len(problem.pieces)
        self.used = list(problem.fixed)
        self.home_of: list[int] = []
        self._core_seconds = 0.0
        previous = 0
        for device, first, end in problem.spans(homes):
            self.home_of += [device] * (end - first)
            self.used[device] += problem.own[device][end] - problem.own[device][first]
            self.used[0] += problem.spilled[device][end] - problem.spilled[device][first]
            self._core_seconds += problem.seconds[device][end] - problem.seconds[device][first]
            if end > first and device != previous:
                self._core_seconds += max(problem.crossing[device], problem.crossing[previous])
                previous = device
        self.order = [device for device, _ in homes]
        self.reserves = [0] * len(self.used)
        for device in (0, *self.order):
            self.reserves[device] = reserve(device, device in self.order[:1], device == previous)
        self._limits = [b - r for b, r in zip(problem.budgets, self.reserves, strict=True)]
        self.cost, self.pins = 0.0, 0

    def room(self, device: int) -> int:
        return self._limits[device] - self.used[device]

    @property
    def overflow(self) -> int:
        busy = [device for device in self.order if self.used[device]]
        borrowed = sum(self.used[d] + self.reserves[d] for d in busy if d in self.problem.shared)
        return max(borrowed - self.room(0), 0) + sum(max(-self.room(d), 0) for d in busy)

    def seconds(self, without: Container[int] = ()) -> tuple[float, frozenset[tuple[int, int]]]:
        """A token's time, and each (stage, device) that it makes a trip to."""
        problem, home_of, crossing = self.problem, self.home_of, self.problem.crossing
        seconds = self._core_seconds
        away = {(stage, d) for stage, held in enumerate(problem.pinned_away) for d in held}
        for index, (piece, target) in enumerate(zip(problem.pieces, self.targets, strict=True)):
            if index not in without:
                seconds += piece.read * problem.pace[target]
                if target != home_of[piece.stage]:
                    away.add((piece.stage, target))
        seconds += sum(
            2 * max(crossing[d], crossing[home_of[s]]) for s, d in away if d != home_of[s]
        )
        return seconds, frozenset(away)

    def evaluate(self) -> float:
        beyond_slider, self.pins = False, 0
        for piece, target in zip(
            reversed(self.problem.pieces), reversed(self.targets), strict=True
        ):
            beyond_slider = beyond_slider or target != 0
            self.pins += beyond_slider and target != self.home_of[piece.stage]
        return self.seconds()[0] * (1 + _PIN_SHARE * self.pins) + self.overflow * _OVERFLOW_SECONDS

    def fill(self, host_is_short: bool = False) -> "Packing":
        """Greedily: each piece to its home, then to any device, if that beats the CPU."""
        problem, used, limits = self.problem, self.used, self._limits
        pace = problem.pace
        relieving = [d for d in self.order if host_is_short and d not in problem.shared]
        useful = [
            d
            for d in sorted(self.order, key=pace.__getitem__)
            if pace[d] <= pace[0] or d in relieving
        ]
        numbered = list(enumerate(problem.pieces))
        for experts in (False, True):
            homeless = []
            for index, piece in numbered:
                if piece.is_expert == experts:
                    home = self.home_of[piece.stage]
                    if home in useful and used[home] + piece.sizes[home] <= limits[home]:
                        self.targets[index] = home
                        used[home] += piece.sizes[home]
                    else:
                        homeless.append((index, piece))
            for index, piece in homeless:
                target = 0
                for device in () if piece.stays_near else useful:
                    if used[device] + piece.sizes[device] <= limits[device] and (
                        device in relieving
                        or piece.read * (pace[0] - pace[device]) > problem.crossing[device]
                    ):
                        target = device
                        break
                self.targets[index] = target
                used[target] += piece.sizes[target]
        self.cost = self.evaluate()
        return self

    def _bundles(self, here: int, there: int) -> list[Bundle]:
        """Small sets of the pieces here that might go there; of alike ones, the likeliest."""
        pieces, home_of = self.problem.pieces, self.home_of
        held = [index for index, target in enumerate(self.targets) if target == here]
        present = {pieces[i].stage for i, target in enumerate(self.targets) if target == there}
        company = Counter(pieces[index].stage for index in held)

        def rank(index: int) -> tuple[bool, bool, bool, int, int]:
            stage = pieces[index].stage
            near_slider = -stage if here == 0 else stage
            return (
                home_of[stage] != there,
                stage not in present,
                home_of[stage] == here,
                company[stage],
                near_slider,
            )

        alike: dict[tuple[int, float], list[int]] = defaultdict(list)
        for index in sorted(held, key=rank):
            piece = pieces[index]
            if not piece.stays_near or there in (0, home_of[piece.stage]):
                alike[piece.sizes[there], piece.read].append(index)
        groups = sorted(alike.values(), key=len, reverse=True)
        found: list[Bundle] = [((), 0, 0, 0.0)]
        for count in range(1, _EXCHANGED + 1):
            for chosen in _multisets(groups, count):
                some = [pieces[index] for index in chosen]
                sizes = (sum(piece.sizes[device] for piece in some) for device in (here, there))
                found.append((chosen, next(sizes), next(sizes), sum(piece.read for piece in some)))
                if len(found) > _MOST_BUNDLES:
                    return found
        return found

    def shift(self, indices: Sequence[int], source: int, target: int) -> None:
        for index in indices:
            sizes = self.problem.pieces[index].sizes
            self.used[source] -= sizes[source]
            self.used[target] += sizes[target]
            self.targets[index] = target

    def _exchange(self, a: int, b: int) -> bool:
        """Make the best exchange of a few pieces between two devices, if any helps."""
        problem = self.problem
        slope = problem.pace[b] - problem.pace[a]
        room_a, room_b = (max(self.room(d), 0) if d else 1 << 61 for d in (a, b))
        overflows, short_of_host = self.overflow > 0, self.room(0) < 0
        saved_at_most = 4 * max(problem.crossing[a], problem.crossing[b])
        trials = []
        for (out, left_a, into_b, read_out), (back, left_b, into_a, read_back) in product(
            self._bundles(a, b), self._bundles(b, a)
        ):
            if into_a - left_a <= room_a and into_b - left_b <= room_b and (out or back):
                change = (read_out - read_back) * slope
                if short_of_host and a == 0:
                    change += (into_a - left_a) * _OVERFLOW_SECONDS
                if change < saved_at_most or overflows:
                    trials.append((change, len(out) + len(back), out, back))
        best = None
        for _, _, out, back in sorted(trials)[: max(12, 2000 // max(len(self.targets), 1))]:
            self.shift(out, a, b)
            self.shift(back, b, a)
            if (cost := self.evaluate()) < self.cost - 1e-12:
                self.cost, best = cost, (out, back)
            self.shift(out, b, a)
            self.shift(back, a, b)
        if best:
            self.shift(best[0], a, b)
            self.shift(best[1], b, a)
        return best is not None

    def polish(self) -> "Packing":
        """Exchange pieces while that helps. It is what fills the last few hundred MiB."""
        couples = list(combinations((0, *self.order), 2))
        if len(self.order) > 4:
            couples = [couple for couple in couples if couple[0] == 0]
        for _ in range(_MOST_ROUNDS):
            if not sum(self._exchange(a, b) for a, b in couples):
                break
        return self


def _multisets(groups: list[list[int]], count: int) -> Iterator[tuple[int, ...]]:
    """Every way to take `count` items from the fronts of the groups."""
    if count == 0:
        yield ()
    for position, group in enumerate(groups if count else ()):
        for taken in range(min(count, len(group)), 0, -1):
            for rest in _multisets(groups[position + 1 :], count - taken):
                yield (*group[:taken], *rest)
