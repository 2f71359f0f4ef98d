"""The export command."""

from pathlib import Path

import click

from layerdeck.cli.options import FILE_NAME, remarks, with_request
from layerdeck.cli.output import print_notes
from layerdeck.engine.builds.find import open_build
from layerdeck.formats.targets.registry import FORMATS
from layerdeck.library.sources import is_plan_file
from layerdeck.memory.notes import Note
from layerdeck.memory.sizer import Sizer
from layerdeck.workflows.assemble import Request, assemble
from layerdeck.workflows.exporting import (
    as_exported,
    export_plan,
    export_to_file,
    memory_warning,
    needs_model_path,
    open_others,
    with_entry_name,
    with_model_path,
)
from layerdeck.workflows.notes import ambient_notes


@click.command(epilog="\b\nExample: layerdeck export my-plan.toml --to bash")
@with_request
@click.option("--to", "target", required=True, type=click.Choice(list(FORMATS)), help="The format.")
@click.option(
    "-o", "--output", type=FILE_NAME, metavar="FILE", help="Write to a file, or add to a config."
)
@click.option(
    "--for",
    "program",
    type=FILE_NAME,
    metavar="PATH",
    help="Write the flags of this llama.cpp build.",
)
@click.option(
    "--name",
    default="",
    metavar="NAME",
    help="The entry to add or update in a llama-swap, preset or Compose file.",
)
@click.option(
    "--with",
    "together",
    multiple=True,
    type=FILE_NAME,
    metavar="PLAN",
    help="Put this plan into the same llama-swap, preset or Compose file.",
)
@click.option(
    "--model-path", default="", metavar="PATH", help="Where the runner will find the model."
)
def export(
    request: Request,
    target: str,
    output: str | None,
    program: str | None,
    name: str,
    together: tuple[str, ...],
    model_path: str,
) -> None:
    """Write a plan for the runner that you use. What it can't express goes to standard error."""
    build = open_build(program) if program else request.build
    assembled = assemble(request)
    file = Path(request.source) if is_plan_file(request.source) else None
    plan = with_entry_name(assembled.plan, name, file)
    with Sizer(build=build) as sizer:
        memory = memory_warning(plan, target, build, sizer.dry_runner)
        plan = as_exported(sizer.size(plan), target)
        others = open_others(map(Path, together), sizer)
    hints = []
    if needs_model_path(plan) and not model_path:
        hints.append(f"{plan.model.path} is not on this disk; say where it is with --model-path.")
    plan = with_model_path(plan, model_path)
    text = outcome = ""
    if output:
        losses, outcome = export_to_file(plan, target, build, Path(output), others)
    else:
        exported = export_plan(plan, target, build, others=others)
        text, losses = exported.text, exported.losses
    warnings = [Note("warning", warning) for warning in (*losses, memory) if warning]
    print_notes([*remarks(assembled), *warnings, *ambient_notes()], err=True)
    print_notes([Note("info", hint) for hint in (*hints, outcome) if hint], err=True)
    click.echo(text.encode(errors="surrogateescape"), nl=False)
