"""Improves a packing by exchanging a few pieces at a time between two devices.

Pieces differ in size, so a greedy fill leaves gaps. Exchanges fill the last few hundred MiB.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from layerdeck.fit.homes import CPU_NUMBER
from layerdeck.fit.packing import OVERFLOW_SECONDS_PER_BYTE, ROUNDING_SECONDS, Packing
from layerdeck.fit.problem import NEVER_FITS

_MOST_PIECES_IN_BUNDLE = 3
_MOST_BUNDLES = 120
_MOST_ROUNDS = 40
# With more devices than this there are too many pairs, so each exchanges only with the CPU.
_MOST_DEVICES_FOR_ALL_PAIRS = 4
# The exact cost of an exchange takes a pass over all pieces. We afford this many visits to a piece
# for each pair of devices, but always price at least a few exchanges.
_PRICING_WORK = 2000
_LEAST_PRICED = 12
# An exchange that reads more slowly can still win, by sparing the token a trip each way.
_TRIPS_SAVED = 2
# The CPU takes any piece that it can run. If host memory overflows, the cost shows that.
_CPU_ROOM = NEVER_FITS // 2


@dataclass(slots=True)
class _Bundle:
    """Pieces that might move together from one device to another."""

    indices: tuple[int, ...]
    freed: int  # bytes on the device that they leave
    needed: int  # bytes on the device that they go to
    read: float


class _Exchange(NamedTuple):
    """The order of the fields makes the most promising exchange sort first."""

    rough_change: float  # in seconds, without trips and pins
    piece_count: int
    sent: tuple[int, ...]  # the indices of the pieces that go from the first device to the second
    returned: tuple[int, ...]


def _selections(groups: list[list[int]], count: int) -> Iterator[tuple[int, ...]]:
    """Every way to take `count` items from the fronts of the groups."""
    if count == 0:
        yield ()
        return
    for position, group in enumerate(groups):
        for taken in range(min(count, len(group)), 0, -1):
            for rest in _selections(groups[position + 1 :], count - taken):
                yield (*group[:taken], *rest)


def _best_to_move_first(packing: Packing, source: int, target: int) -> list[int]:
    """The pieces on `source`, starting with those whose move adds the fewest trips and pins."""
    pieces, targets = packing.problem.pieces, packing.targets
    on_source = [index for index, device in enumerate(targets) if device == source]
    stages_on_target = {pieces[i].stage for i, device in enumerate(targets) if device == target}
    pieces_on_source = Counter(pieces[index].stage for index in on_source)

    def drawbacks(index: int) -> tuple[bool, bool, bool, int, int]:
        stage = pieces[index].stage
        ends_away_from_home = packing.home_of[stage] != target
        adds_a_trip = stage not in stages_on_target
        leaves_home = packing.home_of[stage] == source
        # The slider has the first layers, so the CPU should give late stages and take early ones.
        distance_from_slider = -stage if source == CPU_NUMBER else stage
        return (
            ends_away_from_home,
            adds_a_trip,
            leaves_home,
            pieces_on_source[stage],
            distance_from_slider,
        )

    return sorted(on_source, key=drawbacks)


def _alike_groups(packing: Packing, source: int, target: int) -> list[list[int]]:
    """The pieces that may move, grouped by size and bytes read, with the largest group first."""
    groups: dict[tuple[int, float], list[int]] = defaultdict(list)
    for index in _best_to_move_first(packing, source, target):
        piece = packing.problem.pieces[index]
        if not piece.home_or_cpu_only or target in (CPU_NUMBER, packing.home_of[piece.stage]):
            groups[piece.sizes[target], piece.read].append(index)
    return sorted(groups.values(), key=len, reverse=True)


def _bundles(packing: Packing, source: int, target: int) -> list[_Bundle]:
    """Small sets of pieces that might move. Of pieces that are alike, only the best are tried."""
    groups = _alike_groups(packing, source, target)
    bundles = [_Bundle((), freed=0, needed=0, read=0.0)]  # This one allows a one-way move.
    for count in range(1, _MOST_PIECES_IN_BUNDLE + 1):
        for indices in _selections(groups, count):
            bundle = _Bundle(indices, freed=0, needed=0, read=0.0)
            for index in indices:
                piece = packing.problem.pieces[index]
                bundle.freed += piece.sizes[source]
                bundle.needed += piece.sizes[target]
                bundle.read += piece.read
            bundles.append(bundle)
            if len(bundles) > _MOST_BUNDLES:
                return bundles
    return bundles


def _room(packing: Packing, device: int) -> int:
    if device == CPU_NUMBER:
        return _CPU_ROOM
    return max(packing.room(device), 0)


def _promising_exchanges(packing: Packing, a: int, b: int) -> list[_Exchange]:
    """The exchanges that there is room for and that might lower the cost, the likeliest first."""
    problem = packing.problem
    extra_seconds_per_byte = problem.seconds_per_byte[b] - problem.seconds_per_byte[a]
    room_a, room_b = _room(packing, a), _room(packing, b)
    overflows = packing.overflow > 0
    a_is_overfull_host = a == CPU_NUMBER and packing.room(CPU_NUMBER) < 0
    seconds_per_excess_byte = OVERFLOW_SECONDS_PER_BYTE
    if problem.paging and not overflows:
        seconds_per_excess_byte = problem.seconds_per_paged_byte
    saved_on_trips = _TRIPS_SAVED * problem.trip_seconds[a][b]
    bundles_from_b = _bundles(packing, b, a)
    exchanges = []
    for sent in _bundles(packing, a, b):
        for returned in bundles_from_b:
            growth_of_a = returned.needed - sent.freed
            if growth_of_a > room_a or sent.needed - returned.freed > room_b:
                continue
            change = (sent.read - returned.read) * extra_seconds_per_byte
            if a_is_overfull_host:
                change += growth_of_a * seconds_per_excess_byte
            if change < saved_on_trips or overflows:
                count = len(sent.indices) + len(returned.indices)
                if count > 0:
                    exchanges.append(_Exchange(change, count, sent.indices, returned.indices))
    exchanges.sort()
    return exchanges[: max(_LEAST_PRICED, _PRICING_WORK // max(len(problem.pieces), 1))]


def _apply(packing: Packing, exchange: _Exchange, a: int, b: int) -> None:
    packing.move(exchange.sent, a, b)
    packing.move(exchange.returned, b, a)


def _undo(packing: Packing, exchange: _Exchange, a: int, b: int) -> None:
    packing.move(exchange.sent, b, a)
    packing.move(exchange.returned, a, b)


def _make_best_exchange(packing: Packing, a: int, b: int) -> bool:
    """Say whether any exchange between the two devices lowered the cost."""
    best = None
    for exchange in _promising_exchanges(packing, a, b):
        _apply(packing, exchange, a, b)
        cost = packing.evaluate()
        _undo(packing, exchange, a, b)
        if cost < packing.cost - ROUNDING_SECONDS:
            best = exchange
            packing.cost = cost
    if best is None:
        return False
    _apply(packing, best, a, b)
    return True


def polish(packing: Packing) -> None:
    """Exchange pieces for as long as that lowers the cost."""
    if len(packing.order) > _MOST_DEVICES_FOR_ALL_PAIRS:
        device_pairs = [(CPU_NUMBER, device) for device in packing.order]
    else:
        device_pairs = list(combinations((CPU_NUMBER, *packing.order), 2))
    for _ in range(_MOST_ROUNDS):
        improved = False
        for a, b in device_pairs:
            if _make_best_exchange(packing, a, b):
                improved = True
        if not improved:
            return
