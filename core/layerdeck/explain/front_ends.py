"""Remedies for LM Studio, Ollama and KoboldCpp, within the settings that each of them has."""

from bisect import bisect_left
from dataclasses import replace
from functools import partial

from layerdeck.base.cancel import Check
from layerdeck.fit.balance import slide
from layerdeck.fit.limits import lowest_slider
from layerdeck.fit.plain import default_split
from layerdeck.formats.llamacpp.server_log.front_ends import KOBOLDCPP, LM_STUDIO, OLLAMA
from layerdeck.memory.figures import Figures
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.plan import Plan
from layerdeck.plan.shares import split_stages

# What each calls the layers on the cards, and the layers whose experts stay on the CPU.
_NAMES = {
    LM_STUDIO: ("GPU Offload", "the number of layers whose MoE weights are forced onto the CPU"),
    OLLAMA: ("num_gpu", ""),
    KOBOLDCPP: ("--gpulayers", "--moecpu"),
}
_CONTEXT_NAMES = {LM_STUDIO: "Context Length", OLLAMA: "num_ctx", KOBOLDCPP: "--contextsize"}


def best_within(front_end: str, sizer: Sizer, plan: Plan, check: Check) -> Figures | None:
    """The most that the cards can take: all layers with the slider, or else fewer layers."""
    whole = default_split(replace(plan, pins=(), cpu_experts=0), plan.devices)
    if _NAMES[front_end][1] and plan.model.is_moe:
        # Only KoboldCpp can be told where to cut the layers between cards.
        at = partial(slide, whole, known=sizer.estimate(whole), balance=front_end == KOBOLDCPP)
        if slid := lowest_slider(sizer, at, plan.model.layer_count, check):
            return slid

    def without(stages: int) -> Plan:
        check()
        return replace(whole, shares=split_stages(plan.stage_count - stages, whole.shares))

    fewest = bisect_left(
        range(plan.stage_count), True, key=lambda stages: sizer.estimate(without(stages)).has_room
    )
    figures = sizer.size(without(fewest), check)
    return figures if figures.has_room and not figures.refused else None


def own_settings(front_end: str, plan: Plan) -> str:
    """The plan as a sentence in that program's terms."""
    layers_name, slider_name = _NAMES[front_end]
    # LM Studio counts the blocks alone, and offloads the output with the last of them.
    layers = min(sum(plan.shares), plan.stage_count - (front_end == LM_STUDIO))
    parts = [f"{layers_name} to {layers}"]
    if slider_name and plan.model.is_moe:
        parts.append(f"{slider_name} to {plan.cpu_experts}")
    if front_end == KOBOLDCPP and len(plan.devices) > 1:
        parts.append(f"--tensor_split to {' '.join(map(str, plan.shares))}")
    kept = f"with {_CONTEXT_NAMES[front_end]} as it is"
    return f"In {front_end}, set {', and '.join(parts)}, {kept}."
