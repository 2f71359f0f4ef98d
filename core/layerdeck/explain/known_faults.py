"""Faults of other builds, each told by the figures that it leaves in a log."""

import shlex
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from layerdeck.base.units import MIB, format_size
from layerdeck.explain.account import Shortage
from layerdeck.formats.llamacpp.server_log.failures import Purpose
from layerdeck.formats.llamacpp.server_log.starts import Start
from layerdeck.hardware.buffers import Owner
from layerdeck.hardware.machine import CPU
from layerdeck.memory.figures import Figures
from layerdeck.plan.edits import change_settings
from layerdeck.plan.patterns import tensors_pattern
from layerdeck.plan.plan import Plan

_SAME_SHARE, _ROUNDING = 0.02, 128 * MIB  # Ollama gives tenths of a GiB.
_FUSED = "ffn_gate_up_exps"


class Fault(NamedTuple):
    text: str  # the cause
    cure: Callable[[Plan], Plan] | None = None  # None if the text has to do
    change: str = ""


def extra_weights(figures: Figures, start: Start, shortage: Shortage | None) -> dict[str, int]:
    """By device, how much more weights the log shows than the rebuilt plan has."""
    logged: Counter[str] = Counter()
    for buffer in start.sizes.owned_buffers(figures.plan.machine):
        logged[buffer.device] += buffer.weights if buffer.owner is Owner.MODEL else 0
    if shortage and shortage.is_of_weights and not logged[shortage.device]:
        logged[shortage.device] = shortage.asked or 0
    if start.sizes.tensor_split:
        return {}  # The log gives only the largest card's share.
    ours = {name: figures.usage[name].weights for name in figures.plan.devices}
    return {
        name: logged[name] - size
        for name, size in ours.items()
        if logged[name] > size * (1 + _SAME_SHARE) + _ROUNDING
    }


def _fused_experts(plan: Plan, extra: dict[str, int]) -> Fault | None:
    experts = [t for layer in plan.model.layers[: plan.cpu_experts] for t in layer if t.is_expert]
    fused = sum(tensor.nbytes for tensor in experts if _FUSED in tensor.name)
    if not extra or not fused or sum(extra.values()) > fused * (1 + _SAME_SHARE) + _ROUNDING:
        return None
    rule = shlex.quote(f"{tensors_pattern(plan.model, experts)}={CPU}")
    return Fault(
        f"In this build, --cpu-moe and --n-cpu-moe pass over {_FUSED}, so "
        f"{format_size(sum(extra.values()))} of experts went to the card. Use a newer build, or "
        f"write -ot {rule} in their place."
    )


def _mapped_span(plan: Plan, extra: dict[str, int]) -> Fault | None:
    mapping = [name for name in extra if plan.machine[name].backend.maps_weights]
    if not mapping or not plan.maps_weights:
        return None
    return Fault(
        f"This build maps the whole file on {mapping[0]}, with the weights that are meant for the "
        "CPU.",
        lambda mapped: change_settings(mapped, load_mode="none"),
        "Switch mapping off (load mode none).",
    )


def _pipeline_copies(figures: Figures, start: Start, shortage: Shortage | None) -> Fault | None:
    """Our engine doesn't pipeline a plan with rules. A build that does copies the CPU's weights."""
    copies = start.facts.pipeline_copies
    if copies < 2 or not shortage or shortage.purpose is not Purpose.COMPUTE:
        return None
    usage = figures.usage.get(shortage.device)
    if usage is None or (shortage.asked or 0) < 2 * copies * usage.compute:
        return None
    return Fault(
        f"The build keeps {copies} copies of its inputs for pipelining, with the CPU's weights "
        "among them. No placement helps: compile it with -DGGML_SCHED_MAX_COPIES=1."
    )


def known_fault(figures: Figures, start: Start, shortage: Shortage | None) -> Fault | None:
    plan, extra = figures.plan, extra_weights(figures, start, shortage)
    return (
        _pipeline_copies(figures, start, shortage)
        or _mapped_span(plan, extra)
        or _fused_experts(plan, extra)
    )
