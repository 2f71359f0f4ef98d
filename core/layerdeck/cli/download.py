"""The download command."""

import click

from layerdeck.cli.notices import print_notice
from layerdeck.cli.output import printable
from layerdeck.library.hub.names import parse_address


@click.command(epilog="\b\nExample: layerdeck download hf:unsloth/Qwen3-30B-A3B-GGUF:Q4_K_M")
@click.argument("source")
def download(source: str) -> None:
    """Download a hub model into the Hugging Face cache, or resume, and print its path."""
    # The HTTP client is slow to import, and other commands should not wait for it.
    from rich import progress
    from rich.console import Console

    from layerdeck.base.web import Patience
    from layerdeck.library.hub import quants
    from layerdeck.library.hub.download import download as fetch

    patience = Patience(on_wait=print_notice)
    quant = quants.find_quant(parse_address(source), patience)
    console = Console(stderr=True)
    with progress.Progress(
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("", total=quant.size)
        path = fetch(quant, lambda done: bar.update(task, completed=done), patience)
    click.echo(printable(str(path)))
