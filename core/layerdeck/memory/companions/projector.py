"""A projector for images or sound."""

from layerdeck.engine.dry_run import DryRunner
from layerdeck.hardware.buffers import Buffer, Owner
from layerdeck.hardware.machine import CPU
from layerdeck.memory.instant import stored_sizes
from layerdeck.memory.sized import Sized, owned_by
from layerdeck.model.shards import open_file
from layerdeck.plan.plan import Plan


def _projector(plan: Plan) -> list[Buffer]:
    chosen = plan.settings.projector_device
    offloaded = plan.settings.projector_offload and plan.listed and chosen != "none"
    device = (plan.machine.find(chosen) or plan.listed[0]) if offloaded else plan.machine[CPU]
    weights = sum(stored_sizes(open_file(plan.settings.projector), device.backend))
    return [Buffer(device.buffer, device.name, weights)]


def size_projector(plan: Plan, dry_runner: DryRunner) -> Sized:
    if plan.settings.projector_url:
        return Sized(unsized=("The projector at a URL is left out",))
    if not plan.settings.projector:
        return Sized()
    return Sized(
        owned_by(Owner.PROJECTOR, _projector(plan)), ("The projector's compute buffer is left out",)
    )
