"""The host memory that llama-server only grows into: its prompt cache and its checkpoints.

Mirrors server-context.cpp: create_checkpoint; llama-kv-cache-iswa.cpp: *::llama_kv_cache_iswa
"""

import re
from collections import Counter
from typing import NamedTuple

from layerdeck.base.units import MIB, round_up
from layerdeck.engine.build import Build
from layerdeck.engine.messages import DryRunReport
from layerdeck.plan.edits import change_settings
from layerdeck.plan.plan import Plan
from layerdeck.plan.speculation import state_snapshots

# llama-server's defaults.
PROMPT_CACHE_MIB, CHECKPOINTS = 8192, 32
_CELL_STEP = 256
_KEYS_OR_VALUES = re.compile(r"cache_\w*?[kv]_l([0-9]+)")
_RECURRENT_STATE = re.compile(r"cache_(?:\w+_)?[rs]_l[0-9]+")


class Growth(NamedTuple):
    prompt_cache: int | None = 0  # None for no limit
    checkpoint: int = 0  # the size of one
    checkpoints: int = 0  # how many all slots together may keep

    def total(self, unlimited: int) -> int:
        """`unlimited` stands for a prompt cache without a limit."""
        cache = unlimited if self.prompt_cache is None else self.prompt_cache
        return cache + self.checkpoint * self.checkpoints


def _window_bytes(plan: Plan, report: DryRunReport) -> int:
    """What one sequence holds in the sliding-window layers."""
    settings, window = plan.settings, plan.model.number("attention.sliding_window")
    by_layer: Counter[str] = Counter()
    for allocation in report.allocations:
        for name, size in allocation.tensors:
            if layer := _KEYS_OR_VALUES.fullmatch(name):
                by_layer[layer[1]] += size
    if not window or settings.swa_full or not by_layer:
        return 0
    # Those layers have the smaller caches. At a short context all are alike, and all are counted.
    largest = max(by_layer.values())
    windowed = sum(size for size in by_layer.values() if size < largest) or by_layer.total()
    caches = 1 if settings.unified else settings.sequences
    sharing = settings.sequences // caches
    wanted = window * sharing + settings.micro_batch
    cells = round_up(min(plan.context // caches, wanted) or 1, _CELL_STEP)
    return windowed * min(window, cells) // (cells * caches)


def _state_bytes(plan: Plan, report: DryRunReport) -> int:
    """One sequence's recurrent state."""
    state = sum(
        size
        for allocation in report.allocations
        for name, size in allocation.tensors
        if _RECURRENT_STATE.fullmatch(name)
    )
    return state // (plan.settings.sequences * (1 + state_snapshots(plan.resolved)))


def checkpoint_size(plan: Plan, report: DryRunReport) -> int:
    """A checkpoint holds what a server can't roll back: recurrent state and sliding windows."""
    return _window_bytes(plan, report) + _state_bytes(plan, report)


def growth_of(plan: Plan, build: Build, checkpoint: int) -> Growth:
    settings = plan.settings
    mib = PROMPT_CACHE_MIB if settings.prompt_cache_mib is None else settings.prompt_cache_mib
    each_slot = CHECKPOINTS if settings.checkpoints is None else settings.checkpoints
    if not build.dialect.has("--cache-ram"):
        return Growth()  # a build from before the prompt cache
    count = each_slot * settings.sequences if checkpoint else 0
    return Growth(None if mib < 0 else mib * MIB, checkpoint, count)


def _halved_until(count: int, each: int, room: int) -> int:
    """Halving keeps a command the same while free memory wanders a little."""
    while count > 0 and count * each > room:
        count //= 2
    return count


def with_growth_limits(plan: Plan, build: Build, checkpoint: int, room: int) -> Plan:
    """Lower the server's defaults until they fit `room`. A limit that the user has set stays.

    Checkpoints get up to half of the room, and the prompt cache the rest.
    """
    settings = plan.settings
    if growth_of(plan, build, checkpoint).total(unlimited=0) <= room:
        return plan
    for_all_slots = checkpoint * settings.sequences
    count = settings.checkpoints
    if count is None:
        given_cache = max(settings.prompt_cache_mib or 0, 0) * MIB
        count = _halved_until(CHECKPOINTS, for_all_slots, min(room // 2, room - given_cache))
        if checkpoint and count < CHECKPOINTS:
            plan = change_settings(plan, checkpoints=count)
    if settings.prompt_cache_mib is None:
        mib = _halved_until(PROMPT_CACHE_MIB, MIB, room - count * for_all_slots)
        if mib < PROMPT_CACHE_MIB:
            plan = change_settings(plan, prompt_cache_mib=mib)
    return plan
