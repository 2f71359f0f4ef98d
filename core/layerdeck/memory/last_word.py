"""The build that will run a plan has the last word on what it takes."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from layerdeck.base.errors import EngineError, RefusedError
from layerdeck.engine.own_sizing import DoubtfulError, OwnSizes
from layerdeck.memory.figures import Certainty, Figures
from layerdeck.memory.growth import growth_of
from layerdeck.memory.instant import estimate
from layerdeck.memory.mapped_span import with_mapped_span
from layerdeck.memory.own_buffers import own_buffers
from layerdeck.plan.settings import Settings

_UNCHECKED = (
    "The built-in engine can't load this plan, so only the build's own dry run sized it. A real "
    "load's compute buffer can be a little larger"
)


def _beyond_the_dry_run(settings: Settings) -> Iterator[str]:
    """What a server's dry run leaves out, and our engine can't add without the model."""
    drafts_by_model = any(kind.startswith("draft") for kind in settings.speculation)
    if settings.draft_model or settings.draft_hub or drafts_by_model:
        yield "The draft is left out"
    if settings.projector or settings.projector_url:
        yield "The projector is left out"
    if settings.loras or settings.scaled_loras:
        yield "LoRA adapters are left out"
    if settings.control_vectors or settings.scaled_control_vectors:
        yield "Control vectors are left out"
    if settings.backend_sampling:
        yield "Sampling on the device needs a larger compute buffer than shown"


def _without_our_engine(figures: Figures) -> Figures:
    """Instant figures may lean on another plan's, so nothing of those is kept."""
    return replace(
        estimate(figures.plan),
        certainty=Certainty.CONFIRMED,
        build=figures.build,
        growth=growth_of(figures.plan, None, figures.build),
        caveats=(_UNCHECKED,),
        unsized=tuple(_beyond_the_dry_run(figures.plan.settings)),
    )


def _sized(figures: Figures, sizes: OwnSizes) -> Figures:
    if figures.certainty is Certainty.INSTANT:
        figures = _without_our_engine(figures)
    about_virtual_devices = {device.backend.caveat for device in figures.plan.listed}
    settled = replace(
        figures,
        buffers=own_buffers(figures, sizes),
        sized_by=figures.build,
        flash_attention=sizes.flash_attention,
        caveats=tuple(text for text in figures.caveats if text not in about_virtual_devices),
    )
    return with_mapped_span(settled)


def _not_sized(figures: Figures, error: EngineError) -> Figures:
    reason = f"{figures.build.title} did not size this plan, as {str(error).rstrip('.')}"
    if isinstance(error, DoubtfulError):
        figures = replace(figures, unsized=tuple(dict.fromkeys((*figures.unsized, reason))))
    else:
        caveat = f"These are the built-in engine's figures: {reason}"
        figures = replace(figures, caveats=tuple(dict.fromkeys((*figures.caveats, caveat))))
    if figures.certainty is Certainty.INSTANT:
        # The build may be newer than our engine, and load what that refuses.
        return replace(figures, refused=False)
    return figures


def settle(figures: Figures, check: Callable[[], None] = lambda: None) -> Figures:
    """A sizer's `best_effort` figures, as their build sizes the plan, where it can.

    This starts a process and may take seconds. `check` may raise to stop it.
    """
    build = figures.build
    is_final = figures.sized_by == build or figures.certainty is Certainty.LIVE
    if build.is_built_in or is_final or figures.plan.model.kind != "model":
        return figures
    try:
        return _sized(figures, build.size(figures.plan, check))
    except RefusedError as error:
        problem = f"{build.title} refuses this plan: {str(error).rstrip('.')}."
        return replace(figures, problem=problem, refused=True)
    except EngineError as error:
        return _not_sized(figures, error)
