"""Predicts what an expert cache would do, by replaying a trace. It is slow to import."""

import pickle
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

import psutil

from layerdeck.base.cancel import Check, never_cancelled
from layerdeck.base.errors import EngineError
from layerdeck.engine.process.children import helper_command, no_console
from layerdeck.speed.experts.guess import CacheUse
from layerdeck.speed.experts.policy import Job, Lookups, Tally, run_jobs
from layerdeck.speed.experts.pools import Pool
from layerdeck.speed.experts.trace import Trace

_WORTH_A_PROCESS = 400_000  # experts looked up; fewer are done before a process has started
_MOST_PROCESSES = 8
_POLL_SECONDS = 0.1
_ByPool = dict[tuple[int, ...], Lookups]


class Cache(NamedTuple):
    pools: Sequence[Pool]
    cpu_share: float = 0.0


def _in_a_process(lookups: _ByPool, jobs: list[Job], check: Check) -> dict[Job, Tally]:
    command = helper_command("layerdeck.speed.experts.replay_main")
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, **no_console()) as process,
        ThreadPoolExecutor(1) as reader,
    ):
        talk = reader.submit(process.communicate, pickle.dumps((lookups, jobs)))
        try:
            while not wait([talk], _POLL_SECONDS).done:
                check()
        finally:
            process.kill()
    output, complaint = talk.result()
    if not output:
        raise EngineError(f"The replay failed: {complaint.decode(errors='replace')[-200:]}")
    tallies: dict[Job, Tally] = pickle.loads(output)
    return tallies


def _tallies(trace: Trace, jobs: list[Job], check: Check) -> dict[Job, Tally]:
    """Long replays go to other processes, where they use every core and hold up no window."""
    lookups: _ByPool = {}
    for layers in {job.layers for job in jobs}:
        check()
        lookups[layers] = Lookups.of_tokens(trace.routes_of(layers), trace.experts)
    if sum(len(lookups[job.layers].keys) for job in jobs) < _WORTH_A_PROCESS:
        return run_jobs(lookups, jobs)
    count = min(psutil.cpu_count() or 1, _MOST_PROCESSES, len(jobs))
    # Small caches take longest, so they are dealt out there and back again.
    portions = [
        jobs[first :: 2 * count] + jobs[2 * count - 1 - first :: 2 * count]
        for first in range(count)
    ]
    with ThreadPoolExecutor(count) as threads:
        results = threads.map(lambda portion: _in_a_process(lookups, portion, check), portions)
        return {job: tally for result in results for job, tally in result.items()}


def _traced(pool: Pool, trace: Trace) -> tuple[tuple[int, ...], int]:
    """The pool's layers that the trace has, and their part of its slots."""
    layers = tuple(layer for layer in pool.layers if layer in trace.layers)
    slots = pool.expert_slots * len(layers) // len(pool.layers)
    return (layers, max(slots, trace.used)) if layers and pool.expert_slots else ((), 0)


def replay(
    trace: Trace, caches: Sequence[Cache], check: Check = never_cancelled
) -> list[CacheUse | None]:
    """None for a cache that holds nothing, or none of the layers that the trace has."""
    jobs = {Job(*_traced(pool, trace), cache.cpu_share) for cache in caches for pool in cache.pools}
    tallies = _tallies(trace, sorted(job for job in jobs if job.layers), check)

    def use_of(cache: Cache) -> CacheUse | None:
        hits = on_cpu = total = 0.0
        for pool in cache.pools:
            layers, slots = _traced(pool, trace)
            if layers:
                tally = tallies[Job(layers, slots, cache.cpu_share)]
                weight = pool.expert_bytes * len(pool.layers) / len(layers)
                hits += weight * tally.hits
                on_cpu += weight * tally.on_cpu
                total += weight * (tally.hits + tally.misses)
        return CacheUse(hits / total, on_cpu / total, hits / total, hits / total) if total else None

    return [use_of(cache) for cache in caches]
