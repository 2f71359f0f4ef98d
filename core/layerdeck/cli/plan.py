"""Commands that size a plan."""

from contextlib import suppress
from typing import Any

import click

from layerdeck.base.errors import EngineError, InputError
from layerdeck.cli.options import json_option, remarks, with_request
from layerdeck.cli.output import print_figures, print_json
from layerdeck.cli.report import report, speed_record
from layerdeck.cli.saving import save_option, save_with_notes
from layerdeck.memory.figures import Certainty, Figures
from layerdeck.memory.notes import Note
from layerdeck.memory.sizer import Sizer
from layerdeck.speed.prediction import predict
from layerdeck.workflows.assemble import Request, assemble
from layerdeck.workflows.notes import ambient_notes, plan_notes

fitter_option = click.option(
    "--as-fitter",
    is_flag=True,
    help="Size compute buffers as llama-fit-params does, not as llama-server allocates them.",
)


def show(figures: Figures, first: list[Note], as_json: bool, **extra: Any) -> None:
    found = (*first, *plan_notes(figures), *ambient_notes())
    notes = list({note.text: note for note in found}.values())
    if as_json:
        print_json(report(figures, notes) | extra)
    else:
        print_figures(figures, notes)


def _bad_settings(sizer: Sizer, figures: Figures) -> InputError | None:
    """Settings that the engine refuses are bad input, but the JSON still gives their verdict."""
    try:
        if figures.certainty is Certainty.INSTANT:
            with suppress(EngineError):
                sizer.dry_run(figures.plan)
    except InputError as error:
        return error
    return None


@click.command(
    epilog="\b\nExample: layerdeck plan sample:gpt-oss-20b --device CUDA0=8GiB -- -ncmoe 20",
)
@with_request
@fitter_option
@json_option
@save_option
def plan(request: Request, as_fitter: bool, as_json: bool, save: str | None) -> None:
    """Show every buffer of a placement, as the engine would allocate it."""
    with Sizer(as_fitter, request.build) as sizer:
        sizer.dry_runner.worker()  # starts while the model is read
        assembled = assemble(request)
        figures = sizer.size(assembled.plan)
        bad_settings = _bad_settings(sizer, figures)
    if bad_settings and not as_json:
        raise bad_settings
    notes = remarks(assembled)
    if save and not bad_settings:
        notes += save_with_notes(assembled.plan, save)
    show(figures, notes, as_json, **speed_record(predict(figures)))
    if bad_settings:
        raise bad_settings
