"""Two plans side by side: what differs in placement, memory, flags and speed."""

from collections.abc import Callable
from typing import NamedTuple

from layerdeck.base.units import format_size
from layerdeck.memory.figures import Figures
from layerdeck.memory.sizer import Sizer
from layerdeck.memory.verdict import verdict_title
from layerdeck.plan.plan import Plan
from layerdeck.speed.prediction import predict
from layerdeck.tune.bench.compare import ABSENT, plan_facts


class Difference(NamedTuple):
    section: str
    title: str
    first: str
    second: str


def _facts(figures: Figures) -> dict[tuple[str, str], str]:
    facts = plan_facts(figures.plan, figures.build.dialect)
    facts["Memory", "Verdict"] = verdict_title(figures)
    for name, usage in figures.usage.items():
        facts["Memory", name] = f"{format_size(usage.used)} of {format_size(usage.device.capacity)}"
    return facts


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
            Difference(*key, left.get(key, ABSENT), right.get(key, ABSENT))
            for key in left | right
            if key[0] == section and left.get(key) != right.get(key)
        ]
    return rows
