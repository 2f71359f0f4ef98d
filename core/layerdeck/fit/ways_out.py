"""When nothing fits, finds changes to the settings that make the plan fit."""

from collections.abc import Iterator
from typing import NamedTuple

from layerdeck.base.errors import EngineError, InputError
from layerdeck.base.ggml_types import BY_NAME
from layerdeck.fit.context import CONTEXT_STEP, Attempt, at_longest_context
from layerdeck.memory.figures import Estimate
from layerdeck.plan.edits import change_settings
from layerdeck.plan.plan import Plan

# The mildest change comes first, because only the first that fits is offered.
_CACHE_TYPES = ("q8_0", "q4_0")
_MICRO_BATCHES = (2048, 512, 256, 128)


class WayOut(NamedTuple):
    label: str
    plan: Plan


def _bytes_per_value(cache_type: str) -> float:
    kind = BY_NAME[cache_type.upper()]
    return kind.block_bytes / kind.block_length


def _quantized_caches(plan: Plan) -> Iterator[WayOut]:
    flash = plan.settings.flash_attention
    if flash == "off":
        flash = "auto"  # The engine needs flash attention for a quantized V cache.
    before = (plan.settings.cache_k, plan.settings.cache_v)
    for kind in _CACHE_TYPES:
        if 2 * _bytes_per_value(kind) < sum(map(_bytes_per_value, before)):
            changed = change_settings(plan, cache_k=kind, cache_v=kind, flash_attention=flash)
            yield WayOut(f"KV cache {kind}", changed)


def _smaller_micro_batches(plan: Plan) -> Iterator[WayOut]:
    for size in _MICRO_BATCHES:
        if size < plan.settings.micro_batch:
            yield WayOut(f"Micro-batch {size}", change_settings(plan, micro_batch=size))


def _first_that_fits(options: list[WayOut], attempt: Attempt) -> WayOut | None:
    for option in options:
        try:
            estimate = attempt(option.plan)
        except (InputError, EngineError):
            continue  # The engine refuses some settings, such as a quantized cache on some models.
        if estimate:
            return WayOut(option.label, estimate.plan)
    return None


def find_ways_out(plan: Plan, nearest_miss: Estimate, attempt: Attempt) -> Iterator[WayOut]:
    """At most one each of a shorter context, a quantized cache and a smaller micro-batch."""
    shrinkable = sum(buffer.context + buffer.compute for buffer in nearest_miss.buffers)
    if nearest_miss.excess > shrinkable:
        return  # The weights alone are too large, and no setting makes them smaller.
    if shorter := at_longest_context(plan, plan.context - CONTEXT_STEP, attempt):
        yield WayOut(f"Context {shorter.plan.context:,}", shorter.plan)
    for options in (list(_quantized_caches(plan)), list(_smaller_micro_batches(plan))):
        if way_out := _first_that_fits(options, attempt):
            yield way_out
