"""The export command."""

from pathlib import Path

import click

from layerdeck.cli.options import FILE_NAME, remarks, with_request
from layerdeck.cli.output import print_notes
from layerdeck.engine.builds.find import open_build
from layerdeck.engine.dry_run import DryRunner
from layerdeck.formats.targets.registry import FORMATS, save_export
from layerdeck.memory.notes import Note
from layerdeck.workflows.assemble import Request, assemble
from layerdeck.workflows.exporting import export_plan, memory_warning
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
def export(request: Request, target: str, output: str | None, program: str | None) -> None:
    """Write a plan for the runner that you use. What it can't express goes to standard error."""
    build = open_build(program) if program else request.build
    assembled = assemble(request)
    exported = export_plan(assembled.plan, target, build, Path(output) if output else None)
    losses = [Note("warning", loss) for loss in exported.losses]
    with DryRunner() as dry_runner:
        if warning := memory_warning(assembled.plan, target, build, dry_runner):
            losses.append(Note("warning", warning))
    print_notes([*remarks(assembled), *losses, *ambient_notes()], err=True)
    if not output:
        click.echo(exported.text.encode(errors="surrogateescape"), nl=False)
    elif backup := save_export(exported, target, Path(output)):
        print_notes([Note("info", f"The file as it was is in {backup}.")], err=True)
