"""A projector for images or sound.

Mirrors server-context.cpp: load_model; mtmd-subcontext.cpp: mtmd_select_device
"""

from pathlib import Path

from layerdeck.base.errors import RefusedError
from layerdeck.engine.dry_run import DryRunner
from layerdeck.engine.messages import ProjectorReport, ProjectorRequest
from layerdeck.hardware.buffers import Owner
from layerdeck.hardware.machine import CPU, Device
from layerdeck.memory.companions.files import buffers_of, header_of
from layerdeck.memory.sized import Sized
from layerdeck.plan.plan import Plan

_SEES = "clip.has_vision_encoder"
_HEARS = "clip.has_audio_encoder"
_SPEAKS = "clip.has_gen_audio_encoder"


def _device(plan: Plan, has_device_flag: bool) -> Device | None:
    """Where the exported command puts the projector; None for the CPU."""
    chosen = plan.settings.projector_device if has_device_flag else ""
    if chosen == "none":
        return None
    if chosen:  # It is exported after --no-mmproj-offload, and so overrules that.
        device = plan.machine.find(chosen)
        if device is None or device.name == CPU:
            offered = ", ".join((*plan.machine.names, "none"))
            raise RefusedError(f"There is no device {chosen!r} for it; on offer: {offered}.")
        return device
    if not plan.settings.projector_offload:
        return None
    if has_device_flag:
        return next(iter(plan.listed), None)
    # A build without --mmproj-device takes the first card of the machine, whatever -dev says.
    local = [device for device in plan.machine.devices if not device.endpoint]
    discrete = [device for device in local if not device.integrated]
    return next(iter((*discrete, *plan.listed, *local)), None)


def _report(plan: Plan, path: Path, device: Device | None, runner: DryRunner) -> ProjectorReport:
    settings = plan.settings
    request = ProjectorRequest(
        path=str(path),
        modified=path.stat().st_mtime_ns,
        device=device,
        env=plan.env,
        flash_attention=settings.flash_attention,
        min_tokens=settings.image_min_tokens,
        max_tokens=settings.image_max_tokens,
    )
    report: ProjectorReport = runner.ask("size_projector", request)
    # Where an image must be in one micro-batch, the server lowers the limits until it is.
    room = min(settings.micro_batch, settings.batch, plan.context)
    if report.needs_one_batch and (report.max_tokens or 0) > room:
        least = min(request.min_tokens, room) if request.min_tokens else None
        report = runner.ask("size_projector", request._replace(min_tokens=least, max_tokens=room))
    return report


def _caveats(report: ProjectorReport) -> tuple[str, ...]:
    if not report.max_tokens or report.max_tokens <= report.warm_up_tokens:
        return ()
    return (
        f"The projector's compute buffer is for {report.warm_up_tokens:,} tokens, as the server "
        f"reserves it, and grows with an image of up to {report.max_tokens:,}; "
        "--image-max-tokens limits that",
    )


def size_projector(plan: Plan, dry_runner: DryRunner, has_device_flag: bool = True) -> Sized:
    """`has_device_flag` says whether the build that will run the plan has --mmproj-device."""
    if plan.settings.projector_url:
        return Sized(unsized=("The projector at a URL is left out",))
    if not plan.settings.projector:
        return Sized()
    path = Path(plan.settings.projector).absolute()
    metadata = header_of(path).metadata
    if not any(metadata.get(key) for key in (_SEES, _HEARS, _SPEAKS)):
        raise RefusedError(f"{path.name} is not a projector: it has no encoder of images or sound.")
    report = _report(plan, path, _device(plan, has_device_flag), dry_runner)
    buffers = buffers_of(report.held, Owner.PROJECTOR, plan.machine)
    if metadata.get(_SPEAKS):
        # Its last graph gives sound and no embeddings, so there is no width to compare.
        return Sized(buffers, ("Generating sound needs more memory than shown",))
    width = dry_runner.ask_about("input_width", plan)
    if report.width != width:
        raise RefusedError(
            f"{path.name} belongs to another model: its embeddings are {report.width:,} wide, "
            f"and {plan.model.name} takes {width:,}."
        )
    return Sized(buffers, caveats=_caveats(report))
