"""The fit command."""

import click

from layerdeck.cli.options import json_option, remarks, with_request
from layerdeck.cli.plan import fitter_option, show
from layerdeck.cli.report import speed_record
from layerdeck.cli.saving import save_option, save_with_notes
from layerdeck.fit import goals
from layerdeck.fit.against import against_llama_cpp, speeds_left_to_itself
from layerdeck.fit.for_build import exact_plan_in_doubt, fit_for_build
from layerdeck.formats.llamacpp.arguments import plan_arguments
from layerdeck.memory.figures import Figures
from layerdeck.memory.notes import Note
from layerdeck.memory.sizer import Sizer
from layerdeck.speed.prediction import predict
from layerdeck.workflows.assemble import Request, assemble
from layerdeck.workflows.rules import pin_typed_rules


def _outcome(fitted: goals.Fitted[Figures], speed: str) -> Note:
    if fitted.paged:
        return Note("warning", " ".join((*fitted.changes, fitted.paging, speed)))
    if fitted.accepted:
        return Note("info", " ".join((*fitted.changes, speed)))
    text = fitted.shortfall
    if fitted.ways_out:
        outcome = "have room" if fitted.figures.unsized else "fit"
        text += f" It would {outcome} with: {'; '.join(label for label, _ in fitted.ways_out)}."
    if fitted.paging_would_fit:
        text += " With --allow-paging, what host memory can't hold is read from disk."
    return Note("error", text)


@click.command(
    epilog="\b\nExample: layerdeck fit sample:gpt-oss-120b --device CUDA0=12GiB --device CPU=64GiB "
    "-- -c 32768",
)
@with_request
@click.option(
    "--goal",
    type=click.Choice(list(goals.GOALS)),
    default=goals.DEFAULT_GOAL,
    show_default=True,
    help="context also changes the context, and placement changes no setting.",
)
@click.option("--unpin", is_flag=True, help="Let Fit move pinned tensors too.")
@click.option(
    "--allow-paging",
    is_flag=True,
    help="If host memory is too small, keep the devices within budget and read the rest from disk.",
)
@fitter_option
@json_option
@save_option
def fit(
    request: Request,
    goal: str,
    unpin: bool,
    allow_paging: bool,
    as_fitter: bool,
    as_json: bool,
    save: str | None,
) -> int:
    """Find the fastest plan that fits, around your own pins and settings."""
    with Sizer(as_fitter, request.build) as sizer:
        sizer.dry_runner.worker()  # starts while the model is read
        assembled = assemble(request)
        plan = assembled.plan
        if request.typed.overrides:
            plan = pin_typed_rules(plan, assembled.spec.overrides)
        fitted = fit_for_build(sizer, plan, goal, unpin, allow_paging=allow_paging)
        figures = fitted.figures
        alone = speeds_left_to_itself(sizer, figures.plan) if fitted.accepted else None
        cached = exact_plan_in_doubt(sizer, fitted)
    prediction = predict(figures)
    speed = f"About {prediction.speed}, and {prediction.prompt_speed:,.0f} in prompts."
    against = ""
    if alone and not prediction.speed.is_guess:
        against = f"That is {against_llama_cpp(prediction.speeds, alone)}."
    notes = [*remarks(assembled), _outcome(fitted, f"{speed} {against}".strip())]
    recommended = None
    if cached:
        words = plan_arguments(cached, request.build.dialect).words
        recommended = {"label": fitted.doubt, "args": words}
        notes.append(Note("info", f"{fitted.doubt} `layerdeck tune` settles it by measuring."))
    if save and fitted.accepted:
        notes += save_with_notes(figures.plan, save)
    ways_out = [
        {"label": label, "args": plan_arguments(way, request.build.dialect).words}
        for label, way in fitted.ways_out
    ]
    show(
        figures,
        notes,
        as_json,
        **speed_record(prediction),
        ways_out=ways_out,
        paged=fitted.paged,
        recommended=recommended,
    )
    if not fitted.accepted:
        click.echo(f"layerdeck: {fitted.shortfall}", err=True)
    return 0 if fitted.accepted else 1
