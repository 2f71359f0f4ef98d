"""The export command."""

from pathlib import Path

import click

from layerdeck.cli.options import FILE_NAME, remarks, with_request
from layerdeck.cli.output import print_notes
from layerdeck.engine.builds.find import open_build
from layerdeck.engine.dry_run import DryRunner
from layerdeck.formats.targets.registry import FORMATS
from layerdeck.library.sources import is_plan_file
from layerdeck.memory.notes import Note
from layerdeck.workflows.assemble import Request, assemble
from layerdeck.workflows.exporting import (
    export_plan,
    export_to_file,
    memory_warning,
    with_entry_name,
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
def export(
    request: Request, target: str, output: str | None, program: str | None, name: str
) -> None:
    """Write a plan for the runner that you use. What it can't express goes to standard error."""
    build = open_build(program) if program else request.build
    assembled = assemble(request)
    file = Path(request.source) if is_plan_file(request.source) else None
    plan = with_entry_name(assembled.plan, name, file)
    with DryRunner() as dry_runner:
        memory = memory_warning(plan, target, build, dry_runner)
    text = outcome = ""
    if output:
        losses, outcome = export_to_file(plan, target, build, Path(output))
    else:
        exported = export_plan(plan, target, build)
        text, losses = exported.text, exported.losses
    warnings = [Note("warning", warning) for warning in (*losses, memory) if warning]
    print_notes([*remarks(assembled), *warnings, *ambient_notes()], err=True)
    if outcome:
        print_notes([Note("info", outcome)], err=True)
    click.echo(text.encode(errors="surrogateescape"), nl=False)
