"""Commands that size a plan."""

from dataclasses import replace
from typing import Any

import click

from layerdeck.base.errors import EngineError
from layerdeck.cli.options import json_option, remarks, save_option, with_request
from layerdeck.cli.output import print_figures, print_json
from layerdeck.cli.report import report
from layerdeck.library.local.saved_plans import save_and_record
from layerdeck.memory.figures import Figures
from layerdeck.memory.instant import estimate
from layerdeck.memory.notes import Note
from layerdeck.memory.sizer import Sizer
from layerdeck.workflows.assemble import Request, assemble
from layerdeck.workflows.notes import ambient_notes, plan_notes

fitter_option = click.option(
    "--as-fitter",
    is_flag=True,
    help="Size compute buffers as llama-fit-params does, not as llama-server allocates them.",
)


def show(figures: Figures, first: list[Note], as_json: bool, **extra: Any) -> None:
    notes = [*first, *plan_notes(figures), *ambient_notes()]
    if as_json:
        print_json(report(figures, notes) | extra)
    else:
        print_figures(figures, notes)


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
        try:
            figures = sizer.confirm(assembled.plan)
        except EngineError as error:
            figures = replace(estimate(assembled.plan), problem=str(error), build=request.build)
    if save:
        save_and_record(assembled.plan, save)
    show(figures, remarks(assembled), as_json)
