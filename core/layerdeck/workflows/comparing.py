"""Two plans side by side: what differs in placement, memory, flags and speed."""

import shlex
from collections.abc import Callable
from typing import NamedTuple

from layerdeck.base.units import format_ranges, format_size, plural
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.arguments import plan_arguments
from layerdeck.formats.llamacpp.secrets import masked
from layerdeck.memory.figures import Figures
from layerdeck.memory.sizer import Sizer
from layerdeck.memory.verdict import verdict_title
from layerdeck.plan.cpu_experts import describe_cpu_experts
from layerdeck.plan.plan import Plan
from layerdeck.workflows.prediction import predict

_ABSENT = "–"


class Difference(NamedTuple):
    section: str
    title: str
    first: str
    second: str


def _facts(figures: Figures) -> dict[tuple[str, str], str]:
    plan = figures.plan
    facts = {
        ("Placement", "Model"): plan.model.name,
        ("Placement", "Experts on CPU"): describe_cpu_experts(plan),
        ("Placement", "Pins"): plural(len(plan.pins), "tensor"),
        ("Memory", "Verdict"): verdict_title(figures),
    }
    for name, usage in figures.usage.items():
        layers = format_ranges(n for n, home in enumerate(plan.homes[:-1]) if home == name)
        facts["Placement", f"Layers on {name}"] = layers or "none"
        facts["Memory", name] = f"{format_size(usage.used)} of {format_size(usage.device.capacity)}"
    for name, *values in masked(plan_arguments(plan, figures.build.dialect).groups):
        key = ("Flags", flags.long_name(name))
        facts[key] = f"{facts.get(key, '')} {shlex.join(values) or 'on'}".strip()
    return facts | {("Flags", name): value for name, value in plan.env}


def compare_plans(
    sizer: Sizer, first: Plan, second: Plan, check: Callable[[], None]
) -> list[Difference]:
    """The speeds are always there, and everything else only where it differs."""
    both = [sizer.size(plan, check) for plan in (first, second)]
    one, other = (predict(figures, check=check) for figures in both)
    # Much of the error is the same for both plans, so the change says more than the ranges.
    speeds = (
        ("Generation", one.speed.likely, other.speed.likely, 1),
        ("Prompts", one.prompt_speed, other.prompt_speed, 0),
    )
    rows = [
        Difference(
            "Predicted speed",
            title,
            f"{a:,.{digits}f} tokens/s",
            f"{b:,.{digits}f} tokens/s ({b / a - 1:+.0%})",
        )
        for title, a, b, digits in speeds
    ]
    left, right = map(_facts, both)
    for section in ("Placement", "Memory", "Flags"):
        rows += [
            Difference(*key, left.get(key, _ABSENT), right.get(key, _ABSENT))
            for key in left | right
            if key[0] == section and left.get(key) != right.get(key)
        ]
    return rows
