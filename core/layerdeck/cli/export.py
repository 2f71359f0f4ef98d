"""The export command."""

from pathlib import Path

import click

from layerdeck.base.storage import write_atomically
from layerdeck.cli.options import USAGE, remarks, with_request
from layerdeck.cli.output import print_notes
from layerdeck.formats.dialect import CURRENT
from layerdeck.formats.export import FORMATS
from layerdeck.library.assemble import Request, assemble
from layerdeck.memory.note import Note


@click.command(options_metavar=USAGE, epilog="Example: layerdeck export my-plan.toml --to bash")
@with_request
@click.option("--to", "target", required=True, type=click.Choice(list(FORMATS)), help="The format.")
@click.option("-o", "--output", metavar="FILE", help="Write to a file.")
def export(request: Request, target: str, output: str | None) -> None:
    """Write a plan for the runner that you use."""
    assembled = assemble(request)
    exported = FORMATS[target].write(assembled.plan, CURRENT)
    print_notes([*remarks(assembled), *(Note("warning", x) for x in exported.losses)], err=True)
    if output:
        write_atomically(Path(output), exported.text)
    else:
        click.echo(exported.text, nl=False)
