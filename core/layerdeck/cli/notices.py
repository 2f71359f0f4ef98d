"""What a command tells the user at once, on standard error, such as why it is waiting."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from layerdeck.cli.output import printable


def print_notice(text: str) -> None:
    """An empty text means that a wait is over, which a terminal has no need to hear."""
    if text:
        with suppress(OSError):  # There is nowhere left to report that.
            # A progress bar puts its own stream in sys.stderr, which prints above the bar.
            click.echo(f"layerdeck: {printable(text)}", file=sys.stderr)


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_notice(record.getMessage())


@contextmanager
def printing_run_warnings() -> Iterator[None]:
    """Whichever command has started a run, its warnings show while it goes on."""
    logger, printer = logging.getLogger("layerdeck.engine"), _Printer(logging.WARNING)
    logger.addHandler(printer)
    try:
        yield
    finally:
        logger.removeHandler(printer)
