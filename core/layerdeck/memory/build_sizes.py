"""The build that will run a plan has the last word on what it takes."""

from collections.abc import Iterator
from dataclasses import replace

from layerdeck.base.errors import EngineError, RefusedError
from layerdeck.engine.server_sizing import ServerSizes, UnaskableError
from layerdeck.memory.figures import Certainty, Estimate, Sized
from layerdeck.memory.mapped_span import with_mapped_span
from layerdeck.memory.server_buffers import server_buffers
from layerdeck.plan.settings import Settings


def _companions_left_out(settings: Settings) -> Iterator[str]:
    """A server's dry run leaves these out, and our engine can't add them without the model."""
    drafts_by_model = any(kind.startswith("draft") for kind in settings.speculation)
    if settings.draft_model or settings.draft_hub or drafts_by_model:
        yield "The draft is left out"
    if settings.projector or settings.projector_url:
        yield "The projector is left out"
    if settings.loras or settings.scaled_loras:
        yield "LoRA adapters are left out"
    if settings.control_vectors or settings.scaled_control_vectors:
        yield "Control vectors are left out"


def with_build_sizes(ours: Estimate, sizes: ServerSizes) -> Estimate:
    if ours.certainty is Certainty.INSTANT:
        # Our engine failed on a model that the build loads, so its failure no longer counts.
        ours = Estimate(
            ours.plan,
            Certainty.CONFIRMED,
            ours.buffers,
            build=ours.build,
            caveats=("The built-in engine can't load this plan, so the build alone sized it",),
            unsized=tuple(_companions_left_out(ours.plan.settings)),
        )
    buffers = server_buffers(ours, sizes)
    return with_mapped_span(replace(ours, buffers=buffers, flash_attention=sizes.flash_attention))


def without_build_sizes(ours: Estimate, error: EngineError) -> Estimate:
    """Our estimate stands only where the build could not be asked at all."""
    title, cause = ours.build.title, str(error).rstrip(".")
    if isinstance(error, RefusedError):
        return replace(ours, problem=f"{title} refuses this plan: {cause}.", refused=True)
    if ours.certainty is Certainty.INSTANT:
        ours = replace(ours, refused=False)  # The build may load what our engine refuses.
    reason = f"{title} did not size this plan, as {cause}"
    if not isinstance(error, UnaskableError):
        return ours.adding(Sized(unsized=(reason,)))
    caveat = f"These are the built-in engine's figures: {reason}"
    return replace(ours, caveats=(*ours.caveats, caveat))
