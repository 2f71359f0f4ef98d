"""The explain command."""

import sys
from pathlib import Path
from typing import Any

import click

from layerdeck.base.units import format_size
from layerdeck.cli.options import FILE_NAME, json_option, with_request
from layerdeck.cli.output import print_json, print_notes, print_table, printable
from layerdeck.cli.report import buffer_record, report
from layerdeck.explain import explanation as explaining
from layerdeck.explain.account import Shortage
from layerdeck.explain.explanation import Explanation
from layerdeck.formats.llamacpp.arguments import plan_arguments
from layerdeck.formats.llamacpp.server_log.text import read_log_file, read_log_stream
from layerdeck.formats.targets.shell import one_line
from layerdeck.memory.notes import Note
from layerdeck.memory.sizer import Sizer
from layerdeck.workflows.assemble import Request

_OF_THE_PLAN = ("verdict", "unsized", "sized_by", "devices", "args", "env")


def _shortage_record(shortage: Shortage) -> dict[str, Any]:
    return {
        "device": shortage.device or None,
        "allocating": shortage.purpose.value,
        "owner": shortage.owner.value,
        "asked": shortage.asked,
        "held": shortage.held,
        "free": shortage.free,
        "short_by": shortage.short_by,
    }


def _record(explanation: Explanation) -> dict[str, Any]:
    shortage, rebuilt, nearest = explanation.shortage, explanation.rebuilt, explanation.nearest
    record: dict[str, Any] = {
        "buffers": [buffer_record(buffer) for buffer in explanation.buffers],
        "free": explanation.free,
        "ran_out": _shortage_record(shortage) if shortage else None,
        "notes": [{"level": note.level, "text": note.text} for note in explanation.all_notes],
        "guessed": list(explanation.guessed),
    }
    if rebuilt:
        record["model"] = rebuilt.plan.model.source
        record["rebuilt_args"] = plan_arguments(rebuilt.plan, rebuilt.build.dialect).words
    if nearest:
        whole, dialect = report(nearest.figures, ()), nearest.figures.build.dialect
        record |= {key: whole[key] for key in _OF_THE_PLAN}
        record["ways_out"] = [
            {"label": label, "args": plan_arguments(plan, dialect).words}
            for label, plan in nearest.ways_out
        ]
    return record


def _print(explanation: Explanation) -> None:
    """The cause and the fix come first, and the evidence after them."""
    outcome, *causes_and_fix = explanation.headline
    click.secho(printable(outcome.text), bold=True)
    print_notes(causes_and_fix)
    if (nearest := explanation.nearest) and not explanation.front_end:
        click.echo(printable(one_line(nearest.figures.plan_to_run, nearest.figures.build.dialect)))
        if others := "; ".join(way_out.label for way_out in nearest.ways_out):
            print_notes([Note("info", f"It would also fit with: {others}.")])
    click.echo()
    print_notes(explanation.all_notes[len(explanation.headline) :])
    if explanation.buffers:
        click.echo()
        rows = (
            (b.name, b.device, b.owner.value, *map(format_size, (b.weights, b.context, b.compute)))
            for b in explanation.buffers
        )
        print_table(("Buffer", "Device", "Of", ">Weights", ">Context", ">Compute"), rows)


def show_explanation(explanation: Explanation, as_json: bool) -> None:
    if as_json:
        print_json(_record(explanation))
    else:
        _print(explanation)


@click.command(
    epilog="\b\nExamples:\n  layerdeck explain server.log\n"
    "  journalctl -u llama | layerdeck explain - model.gguf --device CUDA0=12GiB"
)
@click.argument("log", type=FILE_NAME)
@with_request
@json_option
def explain(log: str, request: Request, as_json: bool) -> None:
    """Say why the model in a LOG (- is stdin) crashed or is slow, and what to change."""
    if log == "-":
        origin, text = "Standard input", read_log_stream(sys.stdin.buffer, "Standard input")
    else:
        origin, text = Path(log).name, read_log_file(Path(log))
    opened = explaining.open_log(text, origin)
    with Sizer(build=request.build) as sizer:
        explanation = explaining.explain(opened, request, sizer)
    show_explanation(explanation, as_json)
