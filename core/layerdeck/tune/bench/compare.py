"""Sets kept results side by side: their speeds, and the settings in which they differ."""

import shlex
from collections.abc import Sequence

from layerdeck.base.errors import InputError
from layerdeck.base.units import format_ranges, plural
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.arguments import plan_arguments
from layerdeck.formats.llamacpp.dialect import CURRENT, Dialect
from layerdeck.formats.llamacpp.secrets import masked
from layerdeck.hardware.machine import CPU
from layerdeck.model.model import Model
from layerdeck.plan.cpu_experts import describe_cpu_experts
from layerdeck.plan.plan import Plan
from layerdeck.speed.records import Rate, Result

ABSENT = "–"


def plan_facts(plan: Plan, dialect: Dialect = CURRENT) -> dict[tuple[str, str], str]:
    """All in which two plans can differ, by section and title."""
    facts = {
        ("Placement", "Model"): plan.model.name,
        ("Placement", "Devices"): ", ".join(d.description or d.name for d in plan.machine.all),
        ("Placement", "Experts on CPU"): describe_cpu_experts(plan),
        ("Placement", "Pins"): plural(len(plan.pins), "tensor"),
    }
    for name in (CPU, *plan.machine.names):
        layers = format_ranges(n for n, home in enumerate(plan.homes[:-1]) if home == name)
        facts["Placement", f"Layers on {name}"] = layers or "none"
    for name, *values in masked(plan_arguments(plan, dialect).groups):
        key = ("Flags", flags.long_name(name))
        facts[key] = f"{facts.get(key, '')} {shlex.join(values) or 'on'}".strip()
    return facts | {("Flags", name): value for name, value in plan.env}


def _facts(result: Result, model: Model) -> dict[str, str]:
    try:
        facts = {title: text for (_, title), text in plan_facts(result.plan(model)).items()}
    except InputError as error:
        facts = {"Plan": str(error)}
    return facts | {
        "Runner": result.runner or "built-in",
        "Prompt tokens": f"{result.prompt_tokens:,}",
        "Generated tokens": f"{result.tokens:,}",
        "Error": result.error or "none",
    }


def _against_first(rates: Sequence[Rate | None]) -> list[str]:
    first = rates[0]
    cells: list[str] = []
    for rate in rates:
        change = ""
        if cells and rate and first and first.mean:
            change = f" ({rate.mean / first.mean - 1:+.0%})"
        cells.append(f"{rate or 'failed'}{change}")
    return cells


def side_by_side(results: Sequence[Result], model: Model) -> dict[str, list[str]]:
    """A title, and a cell for each result."""
    facts = [_facts(result, model) for result in results]
    titles = dict.fromkeys(title for known in facts for title in known)
    rows = {title: [known.get(title, ABSENT) for known in facts] for title in titles}
    return {
        "Generation": _against_first([result.generation for result in results]),
        "Prompt": _against_first([result.prompt for result in results]),
        **{title: cells for title, cells in rows.items() if len(set(cells)) > 1},
    }
