"""The export command."""

from pathlib import Path

import click

from layerdeck.cli.options import FILE_NAME, remarks, with_request
from layerdeck.cli.output import print_notes
from layerdeck.engine.builds.programs import read_dialect
from layerdeck.formats.llamacpp.dialect import CURRENT
from layerdeck.formats.targets.registry import FORMATS, export_for_file, save_export
from layerdeck.memory.checks import ambient_notes
from layerdeck.memory.notes import Note
from layerdeck.workflows.assemble import Request, assemble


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
    program = program or request.server
    dialect = read_dialect(program) if program else CURRENT
    assembled = assemble(request)
    if output:
        exported = export_for_file(assembled.plan, target, dialect, Path(output))
    else:
        exported = FORMATS[target].write(assembled.plan, dialect)
    losses = [Note("warning", loss) for loss in exported.losses]
    if obstacle := assembled.plan.model.obstacle:
        losses.insert(0, Note("warning", obstacle))
    print_notes([*remarks(assembled), *losses, *ambient_notes()], err=True)
    if not output:
        click.echo(exported.text.encode(errors="surrogateescape"), nl=False)
    elif backup := save_export(exported, target, Path(output)):
        print_notes([Note("info", f"The file as it was is in {backup}.")], err=True)
