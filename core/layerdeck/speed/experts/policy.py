"""The engine's rule for what stays in one pool of its expert cache. It is slow to import.

Each use of an expert adds 1 to a count that halves every 128 tokens. The count's whole logarithm
is the expert's class. To make room, the engine looks at the expert of each class that has waited
longest, and evicts the one whose wait, halved once for each class, is the longest.

Only generation is replayed, in which a layer is asked for one token's experts at a time.
A count doesn't depend on what is cached, so `Lookups` works the counts out once for all sizes.

Mirrors llama-moe-cache.cpp: moe_cache_lru
"""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from heapq import heapify, heappop, heapreplace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

_HALF_LIFE = 128
_CLASSES = 8
# They halve from class to class. All are multiples of _CLASSES, which leaves room to add a rank.
_WEIGHTS = [_CLASSES * 2 ** (_CLASSES - 1 - rank) for rank in range(_CLASSES)]
_WHOLE_SHARE = 1 << 16  # The engine counts the CPU's share of the misses in such parts.
# These are made and unpacked millions of times, which named tuples would slow severalfold.
_Use = tuple[int, int, int]  # the key, its layer, and that layer's clock at the time
_Class = tuple[int, deque[_Use], int]  # the rank, the queue and the weight


class Job(NamedTuple):
    layers: tuple[int, ...]  # those of the pool
    expert_slots: int
    cpu_share: float


class Tally(NamedTuple):
    hits: int = 0
    misses: int = 0
    on_cpu: int = 0  # those of the misses that the CPU computes; the others are uploaded


def _use_counts(keys: NDArray[np.int64], clocks: NDArray[np.int64]) -> NDArray[np.float32]:
    """Each use's count, in the engine's own precision. All the nth uses are done at once."""
    order = np.argsort(keys, kind="stable")
    _, firsts, uses = np.unique(keys[order], return_index=True, return_counts=True)
    counts = np.ones(len(keys), np.float32)
    for nth in range(1, int(uses.max(initial=0))):
        positions = firsts[uses > nth] + nth
        now, before = order[positions], order[positions - 1]
        decay = np.exp2((clocks[before] - clocks[now]) / _HALF_LIFE).astype(np.float32)
        counts[now] = counts[before] * decay + np.float32(1)
    return counts


@dataclass(frozen=True)
class Lookups:
    """All that one pool is asked for. A key is a layer times `experts`, plus an expert."""

    experts: int
    keys: NDArray[np.int64]  # the experts of each lookup, one lookup after another
    ends: NDArray[np.int64]  # where each lookup's keys end
    counts: NDArray[np.float32]  # for each of `keys`

    @classmethod
    def of_tokens(cls, routes: NDArray[np.uint16], experts: int) -> Self:
        """From the experts by token, by layer and by rank."""
        tokens, layers, used = routes.shape
        keys = (routes.astype(np.int64) + np.arange(layers)[:, None] * experts).ravel()
        clocks = np.repeat(np.arange(tokens), layers * used)
        ends = np.arange(1, tokens * layers + 1) * used
        return cls(experts, keys, ends, _use_counts(keys, clocks))


def _evict(count: int, classes: list[_Class], latest: list[_Use | None], clocks: list[int]) -> None:
    """An expert of the present lookup has waited for no time, and so is never chosen."""
    # Each class offers its oldest use as one number: the rank, less the weighted wait. So the
    # longest wait is at the top of the heap, and the lower class wins a tie.
    offers = []
    for rank, queue, weight in classes:
        while queue:
            key, layer, then = use = queue[0]
            if latest[key] is use:
                offers.append(rank - (clocks[layer] - then) * weight)
                break
            queue.popleft()
    heapify(offers)
    for _ in range(count):
        rank, queue, weight = classes[offers[0] % _CLASSES]
        latest[queue.popleft()[0]] = None
        while queue:
            key, layer, then = use = queue[0]
            if latest[key] is use:
                heapreplace(offers, rank - (clocks[layer] - then) * weight)
                break
            queue.popleft()
        else:
            heappop(offers)


class Replayer:
    """Runs the same lookups through pools of any size."""

    def __init__(self, lookups: Lookups) -> None:
        self._lookups = lookups
        # Lists are several times as fast to walk as arrays, the more so with one object a key.
        every_key = np.arange(lookups.keys.max(initial=0) + 1).astype(object)
        self._keys: list[int] = every_key[lookups.keys].tolist()
        self._ends: list[int] = lookups.ends.tolist()
        logarithms = np.log2(lookups.counts.astype(np.float64)).astype(np.float32)
        self._ranks: list[int] = np.minimum(logarithms.astype(np.int64), _CLASSES - 1).tolist()
        self._layer_of = [key // lookups.experts for key in every_key]

    def _to_upload(self, misses: list[int], for_cpu: int, start: int, end: int) -> list[int]:
        """The least used misses go to the CPU, so that one that recurs is still cached."""
        counts = dict(
            zip(self._keys[start:end], self._lookups.counts[start:end].tolist(), strict=True)
        )
        return sorted(sorted(misses), key=counts.__getitem__)[for_cpu:]

    def run(self, expert_slots: int, cpu_share: float) -> Tally:
        """This loop runs millions of times for one curve, so it calls as little as it can."""
        keys, ranks, layer_of = self._keys, self._ranks, self._layer_of
        # Each class queues its uses. One that is no longer its expert's latest is left in the
        # queue and passed over later, which is quicker than taking it out.
        queues: list[deque[_Use]] = [deque() for _ in range(_CLASSES)]
        classes = [(rank, queue, _WEIGHTS[rank]) for rank, queue in enumerate(queues)]
        latest: list[_Use | None] = [None] * len(layer_of)  # None for an expert that isn't cached
        wanted_rank = [0] * len(layer_of)
        clocks, carried = [0] * (layer_of[-1] + 1), [0] * (layer_of[-1] + 1)
        share = round(cpu_share * _WHOLE_SHARE)
        free, missed, on_cpu, start = expert_slots, 0, 0, 0
        for end in self._ends:
            layer = layer_of[keys[start]]
            now, misses = clocks[layer], []
            for position in range(start, end):
                key = keys[position]
                if latest[key] is None:
                    misses.append(key)
                    wanted_rank[key] = ranks[position]
                else:
                    use = latest[key] = (key, layer, now)
                    queues[ranks[position]].append(use)
            if misses:
                missed += len(misses)
                if share and not free:
                    for_cpu, carried[layer] = divmod(
                        len(misses) * share + carried[layer], _WHOLE_SHARE
                    )
                    uploads = self._to_upload(misses, for_cpu, start, end) if for_cpu else misses
                    on_cpu += len(misses) - len(uploads)
                    misses = uploads
                evictions = len(misses) - free
                free = 0 if evictions > 0 else -evictions
                if evictions > 0:
                    _evict(evictions, classes, latest, clocks)
                misses.sort()
                for key in misses:
                    use = latest[key] = (key, layer, now)
                    queues[wanted_rank[key]].append(use)
            clocks[layer] = now + 1
            start = end
        return Tally(len(keys) - missed, missed, on_cpu)


def run_jobs(lookups: Mapping[tuple[int, ...], Lookups], jobs: Sequence[Job]) -> dict[Job, Tally]:
    replayers = {layers: Replayer(lookups[layers]) for layers in {job.layers for job in jobs}}
    return {job: replayers[job.layers].run(job.expert_slots, job.cpu_share) for job in jobs}
