"""Prints tables, notes and JSON. Text from a model never reaches the terminal as control codes."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from layerdeck.base.units import format_ranges, format_size
from layerdeck.formats.targets.shell import one_line, windows_lines
from layerdeck.memory.figures import Figures, Usage, Verdict
from layerdeck.memory.notes import Note
from layerdeck.memory.verdict import sized_by_sentence, verdict_sentence

_COLOURS = {"error": "red", "warning": "yellow", "info": "blue"}
_VERDICT_COLOURS = {
    Verdict.FITS: "green",
    Verdict.OVER: "red",
    Verdict.REFUSED: "red",
    Verdict.UNKNOWN: "yellow",
}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str, keep: str = "") -> str:
    return _CONTROL.sub(lambda m: m[0] if m[0] in keep else repr(m[0])[1:-1], text)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False))


def print_table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A head that starts with > is aligned to the right."""
    titles = [head.lstrip(">") for head in heads]
    lines = [titles, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(heads, line, widths, strict=True)
        text = "  ".join(c.rjust(w) if h.startswith(">") else c.ljust(w) for h, c, w in cells)
        click.secho(text.rstrip(), bold=line is titles)


def print_notes(notes: Iterable[Note], err: bool = False) -> None:
    for note in notes:
        level = click.style(note.level, fg=_COLOURS[note.level])
        click.echo(f"{level}: {printable(note.text)}", err=err)


def _fits(usage: Usage, figures: Figures) -> str:
    if not usage.has_room:
        return "no"
    is_complete = not (figures.problem or figures.unsized or figures.refused)
    return "yes" if is_complete else "unknown"


def print_figures(figures: Figures, notes: Iterable[Note]) -> None:
    plan = figures.plan
    click.secho(f"{printable(plan.model.name)}: {figures.certainty.word} figures\n", bold=True)
    print_table(
        ("Buffer", "Device", ">Weights", ">Context", ">Compute"),
        (
            (b.name, b.device, *map(format_size, (b.weights, b.context, b.compute)))
            for b in figures.buffers
        ),
    )
    click.echo()
    print_table(
        ("Device", "Layers", ">Used", ">Headroom", ">Capacity", "Fits"),
        (
            (
                usage.device.label,
                format_ranges(n for n, home in enumerate(plan.homes[:-1]) if home == name) or "-",
                *map(format_size, (usage.used, usage.device.reserve, usage.device.capacity)),
                _fits(usage, figures),
            )
            for name, usage in figures.usage.items()
        ),
    )
    colour = _VERDICT_COLOURS[figures.verdict]
    click.secho(f"\n{printable(verdict_sentence(figures))}", fg=colour, bold=True, nl=False)
    click.echo(f" {printable(sized_by_sentence(figures))}")
    print_notes(notes)
    _print_command(figures)


def _print_command(figures: Figures) -> None:
    plan, dialect = figures.plan_to_run, figures.build.dialect
    if sys.platform == "win32":
        for shells, line in windows_lines(plan, dialect).items():
            click.echo(f"For {shells}:\n{printable(line)}")
    else:
        click.echo(printable(one_line(plan, dialect)))


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Takes the fraction done. It shows on a terminal only, and goes away after."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=1.0)
        yield lambda fraction: bar.update(task, completed=fraction)


@contextmanager
def transfer_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Takes what is going on, the bytes that are done and the bytes in all, which may be 0."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("", total=None)

        def report(text: str, done: int, total: int) -> None:
            amounts = (done, total) if total else (None, None)
            bar.update(task, description=text, completed=amounts[0], total=amounts[1])

        yield report
