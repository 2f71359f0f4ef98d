"""LoRA adapters and control vectors."""

from layerdeck.engine.dry_run import DryRunner
from layerdeck.memory.sized import Sized
from layerdeck.plan.plan import Plan


def size_adapters(plan: Plan, dry_runner: DryRunner) -> Sized:
    settings, unsized = plan.settings, []
    if settings.loras or settings.scaled_loras:
        unsized.append("LoRA adapters are left out")
    if settings.control_vectors or settings.scaled_control_vectors:
        unsized.append("Control vectors are left out")
    return Sized(unsized=tuple(unsized))
