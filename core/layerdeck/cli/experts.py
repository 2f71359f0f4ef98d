"""The experts command."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from layerdeck.base.errors import InputError
from layerdeck.cli.options import FILE_NAME, json_option, remarks, with_request
from layerdeck.cli.output import print_json, print_notes, print_table, progress_bar
from layerdeck.memory.notes import Note
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import RANGES
from layerdeck.speed.experts.pools import cacheable_layers
from layerdeck.workflows.assemble import Request, assemble

if TYPE_CHECKING:  # These need numpy, which other commands should not wait for.
    from layerdeck.speed.experts.trace import Trace
    from layerdeck.workflows.experts import CurvePoint

_SHADES = " ░▒▓█"
_MAP_WIDTH = 64


def _sizes(text: str) -> list[int]:
    words, most = text.replace(",", " ").split(), RANGES["moe_cache_mib"][1]
    if not all(word.isdecimal() and len(word) < 10 and int(word) <= most for word in words):
        raise InputError(f"--cache-mib takes sizes in MiB, such as 2048,4096, not {text!r}.")
    return [int(word) for word in words]


def _obtain(
    plan: Plan, prompts: tuple[str, ...], max_tokens: int | None, file: str | None, again: bool
) -> "Trace | None":
    from layerdeck.speed.experts.server_trace import trace_from_server
    from layerdeck.speed.experts.trace import load_trace, save_trace
    from layerdeck.workflows.experts import TOKENS_A_PROMPT, Recording

    if file:
        trace = trace_from_server(Path(file), plan.model)
        save_trace(plan.model, trace)
        return trace
    is_asked_for = bool(prompts or max_tokens or again)
    kept = None if is_asked_for else load_trace(plan.model)
    if kept or not (plan.model.files or is_asked_for):
        return kept
    with progress_bar("Recording") as advance:
        return Recording(plan, prompts, max_tokens or TOKENS_A_PROMPT).run(advance)


def _cache_record(point: "CurvePoint") -> dict[str, Any]:
    use = point.use
    return {
        "mib": point.mib,
        "hit_rate": use.hits if use else 0.0,
        "range": None if use is None or use.is_replayed else [use.low, use.high],
        "on_cpu": use.on_cpu if use else 1.0,
    }


def _print_map(trace: "Trace") -> None:
    click.echo("Each layer's experts, the busiest first:")
    for layer, counts in zip(trace.layers, trace.counts().tolist(), strict=True):
        shown = sorted(counts, reverse=True)[:: -(-trace.experts // _MAP_WIDTH)]
        even = sum(counts) / len(counts)
        shades = (_SHADES[min(int(1.5 * n / even) + bool(n), len(_SHADES) - 1)] for n in shown)
        click.echo(f"{layer:4} {''.join(shades)}")
    click.echo()


@click.command(epilog="\b\nExample: layerdeck experts model.gguf --cache-mib 2048,4096,8192")
@with_request
@click.option("--prompt", "prompts", multiple=True, metavar="TEXT", help="Record on this prompt.")
@click.option("--max-tokens", type=click.IntRange(1, 1 << 16), metavar="N", help="For each prompt.")
@click.option("--cache-mib", default="", metavar="N,N,...", help="The cache sizes to predict.")
@click.option("--trace", "file", type=FILE_NAME, metavar="FILE", help="Read a server's trace.")
@click.option("--again", is_flag=True, help="Record even if the model has a trace.")
@json_option
def experts(
    request: Request,
    prompts: tuple[str, ...],
    max_tokens: int | None,
    cache_mib: str,
    file: str | None,
    again: bool,
    as_json: bool,
) -> None:
    """Record which experts a model uses, and predict the expert cache's hit rate."""
    from layerdeck.workflows.experts import curve, describe_trace, require_experts, usual_sizes

    sizes, assembled = _sizes(cache_mib), assemble(request)
    plan, notes = assembled.plan, remarks(assembled)
    require_experts(plan.model)
    trace = _obtain(plan, prompts, max_tokens, file, again)
    points = curve(plan, trace, sizes or usual_sizes(plan))
    no_trace = "The weights are not here, so these are the ranges posted for other models."
    notes.append(Note("info", describe_trace(trace) if trace else no_trace))
    if not cacheable_layers(plan):
        text = "The plan would cache no layer, so this is for one GPU with all experts on the CPU."
        notes.append(Note("info", text))
    if as_json:
        print_json(
            {
                "layers": trace.counts().tolist() if trace else [],
                "layer_numbers": trace.layers if trace else [],
                "tokens": trace.tokens if trace else 0,
                "left_out": trace.left_out if trace else 0,
                "caches": [_cache_record(point) for point in points],
                "notes": [{"level": note.level, "text": note.text} for note in notes],
            }
        )
        return
    if trace:
        _print_map(trace)
    rows = ((f"{point.mib:,}", point.use or "too small for one token") for point in points)
    print_table((">Cache, MiB", "Predicted"), rows)
    print_notes(notes)
