"""Replaying a long trace of a large model at ten cache sizes."""

import time
from collections import OrderedDict
from collections.abc import Iterator

import numpy as np

from layerdeck.hardware.machine import Machine, host
from layerdeck.model.samples import open_sample
from layerdeck.plan.edits import new_plan
from layerdeck.speed.experts.pools import expert_weights, experts_per_token
from layerdeck.speed.experts.trace import Trace
from layerdeck.workflows.experts import curve, usual_sizes
from speed_figure import Figure, Inputs

_TOKENS, _TARGET_SECONDS = 2000, 10
_SKEW = 1.2  # With this, a quarter of the experts gets about the hit rate that people post.


def _plain_lru_seconds(trace: Trace, slots: int) -> float:
    keys = (trace.routes + np.arange(len(trace.layers))[:, None] * trace.experts).ravel().tolist()
    cache: OrderedDict[int, None] = OrderedDict()
    started = time.perf_counter()
    for key in keys:
        cache[key] = None
        cache.move_to_end(key)
        if len(cache) > slots:
            cache.popitem(last=False)
    return time.perf_counter() - started


def figures(_inputs: Inputs) -> Iterator[Figure]:
    model, rng = open_sample("Qwen3-235B"), np.random.default_rng(0)
    layers, experts = tuple(expert_weights(model)), model.expert_count
    liking = rng.normal(0, _SKEW, (len(layers), experts)) + rng.gumbel(
        size=(_TOKENS, len(layers), experts)
    )
    routes = liking.argsort()[:, :, -experts_per_token(model) :].astype(np.uint16)
    trace, plan = Trace(layers, experts, routes), new_plan(model, Machine(host()))
    started = time.perf_counter()
    points = curve(plan, trace, usual_sizes(plan))
    seconds = time.perf_counter() - started
    peer = _plain_lru_seconds(trace, len(layers) * experts // 4) * len(points)
    hits = [point.use.hits for point in points if point.use]
    yield Figure(
        f"Replay {_TOKENS:,} tokens of {len(layers)} layers at {len(points)} sizes "
        f"(hits {hits[0]:.0%} to {hits[-1]:.0%})",
        f"{seconds:.1f} s",
        f"a plain LRU in Python {peer:.1f} s",
        f"{seconds / peer:.1f}× its time",
        f"{_TARGET_SECONDS} s",
        seconds <= _TARGET_SECONDS,
    )
