"""Which experts are on the CPU, and why. The slider is only one of the reasons."""

from collections import Counter
from dataclasses import dataclass
from enum import Enum

from layerdeck.base.units import format_size
from layerdeck.hardware.machine import CPU
from layerdeck.model.model import Tensor
from layerdeck.plan.placement import place
from layerdeck.plan.plan import Plan


class Reason(Enum):
    SLIDER = "by the slider"
    HAND_PINS = "by pins"
    FITTED_PINS = "by Fit's pins"
    HOMES = "with their layers"
    TYPE = "of a type that their device can't run"


@dataclass(frozen=True)
class CpuExperts:
    layers: int  # those with any expert on the CPU
    nbytes: dict[Reason, int]

    @property
    def total(self) -> int:
        return sum(self.nbytes.values())


def _reason(plan: Plan, tensor: Tensor, layer: int, fitted: dict[str, str]) -> Reason:
    if layer < plan.cpu_experts:
        return Reason.SLIDER
    if tensor.name in plan.pinned:
        return Reason.FITTED_PINS if tensor.name in fitted else Reason.HAND_PINS
    return Reason.HOMES if plan.homes[layer] == CPU else Reason.TYPE


def cpu_experts(plan: Plan) -> CpuExperts:
    devices, fitted = place(plan).devices, dict(plan.fitted_pins)
    nbytes: Counter[Reason] = Counter()
    layers = set()
    for layer, tensors in enumerate(plan.model.layers):
        for tensor in tensors:
            if tensor.is_expert and devices[tensor.index] == CPU:
                nbytes[_reason(plan, tensor, layer, fitted)] += tensor.nbytes
                layers.add(layer)
    return CpuExperts(len(layers), {reason: nbytes[reason] for reason in Reason if nbytes[reason]})


def describe_cpu_experts(plan: Plan) -> str:
    """The label beside the slider. The totals come first, since a narrow window cuts the rest."""
    found = cpu_experts(plan)
    text = f"{found.layers} of {plan.model.layer_count} layers · {format_size(found.total)}"
    reasons = list(found.nbytes)
    if reasons in ([], [Reason.SLIDER]):
        covered = (t for layer in plan.model.layers[: plan.cpu_experts] for t in layer)
        elsewhere = plan.pins and any(
            t.is_expert and plan.pinned.get(t.name, CPU) != CPU for t in covered
        )
        return f"{text} of experts{', without those pinned' if elsewhere else ''}"
    if len(reasons) == 1:
        return f"{text}, all {reasons[0].value}"
    parts = (f"{format_size(size)} {reason.value}" for reason, size in found.nbytes.items())
    return f"{text}: {', '.join(parts)}"
