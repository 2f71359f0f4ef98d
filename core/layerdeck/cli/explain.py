"""The explain command."""

from typing import BinaryIO

import click

from layerdeck.base.files import decode_text
from layerdeck.base.units import format_size
from layerdeck.formats.llamacpp.load_log import parse_line


@click.command(epilog="\b\nExample: layerdeck explain server.log")
@click.argument("log", type=click.File("rb"))
def explain(log: BinaryIO) -> None:
    """Say what a llama-server log shows."""
    lines = decode_text(log.read(), "The log").splitlines()
    for name, part, size in filter(None, map(parse_line, lines)):
        click.echo(f"{name} {part} {format_size(size)}")
