"""How a model would do on a machine once fitted, for choosing between quants."""

from typing import NamedTuple

from layerdeck.base.cancel import Check, never_cancelled
from layerdeck.base.units import format_size
from layerdeck.fit.for_build import fit_for_build
from layerdeck.fit.goals import DEFAULT_GOAL
from layerdeck.hardware.machine import CPU, Machine
from layerdeck.memory.figures import Verdict
from layerdeck.memory.sizer import Sizer
from layerdeck.memory.verdict import verdict_sentence
from layerdeck.model.model import Model
from layerdeck.plan.plan import Plan
from layerdeck.speed.estimate import Speed
from layerdeck.speed.prediction import predict
from layerdeck.workflows.starting import starting_plan


class Outlook(NamedTuple):
    verdict: str
    speed: Speed | None  # None where it doesn't fit


def _where(plan: Plan) -> str:
    layers, on_cpu = plan.model.layer_count, plan.homes[:-1].count(CPU)
    if on_cpu == layers:
        return "Fits on the CPU"
    if on_cpu:
        return f"Fits, {on_cpu} of {layers} layers on the CPU"
    if plan.settings.moe_cache_mib:
        return "Fits, with an expert cache"
    if plan.cpu_experts:
        return f"Fits, experts of {plan.cpu_experts} of {layers} layers on the CPU"
    return "Fits"


def outlook(
    sizer: Sizer, model: Model, machine: Machine, check: Check = never_cancelled
) -> Outlook:
    if model.obstacle:
        return Outlook(model.obstacle, None)
    figures = fit_for_build(sizer, starting_plan(model, machine), DEFAULT_GOAL, check=check).figures
    if figures.verdict in (Verdict.REFUSED, Verdict.UNKNOWN):
        return Outlook(verdict_sentence(figures), None)
    if not figures.has_room:
        return Outlook(f"Doesn't fit: {format_size(figures.excess)} over", None)
    return Outlook(_where(figures.plan), predict(figures).speed)
