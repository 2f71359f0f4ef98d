"""Finds the length below which the CPU reads a prompt faster than its weights can be uploaded."""

from layerdeck.fit.levers import OFFLOAD_THRESHOLD
from layerdeck.hardware.machine import CPU
from layerdeck.plan.placement import place
from layerdeck.plan.plan import Plan
from layerdeck.speed.bandwidth import takes_uploads
from layerdeck.speed.prompt import offload_threshold, prompt_device
from layerdeck.tune.tuner.trials import Bench

LOADS = 2
_TOKENS = 64
_LEAST_GAIN = 1.25  # Two single loads can't tell a smaller one from noise.


def has_threshold_to_tune(plan: Plan) -> bool:
    card, on_cpu = prompt_device(plan), place(plan).held.get(CPU, ())
    uploads = any(plan.model.tensors[index].layer is not None for index in on_cpu)
    is_offloaded = offload_threshold(plan) <= _TOKENS < plan.settings.micro_batch
    return card is not None and takes_uploads(card) and uploads and is_offloaded


def measure_threshold(bench: Bench, plan: Plan) -> int | None:
    """None if the plan's own is as good.

    The uploads take at least as long for a longer prompt, and the CPU at most as long for each
    token. So the CPU is still the faster up to the length at which these two times would meet.
    """
    offloaded = bench.short_prompt_speed(plan, _TOKENS)
    on_cpu = bench.short_prompt_speed(OFFLOAD_THRESHOLD.apply(plan, _TOKENS + 1), _TOKENS)
    if not offloaded or on_cpu < offloaded * _LEAST_GAIN:
        return None
    return min(int(_TOKENS * on_cpu / offloaded), plan.settings.micro_batch)
