"""A plan as a forum post: its command without keys or home paths, and a table of its memory."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from layerdeck.base.units import format_size
from layerdeck.formats.llamacpp.dialect import Dialect
from layerdeck.formats.llamacpp.secrets import without_secrets
from layerdeck.formats.targets.registry import FORMATS
from layerdeck.memory.figures import Estimate, Figures
from layerdeck.memory.verdict import verdict_sentence
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import NAMES

_HOME = re.compile(r"(?i)(/home/|/Users/|[A-Z]:[\\/]+Users[\\/]+)[^\\/]+|/root(?=/|$)")


def _impersonal(text: str) -> str:
    home = str(Path.home())
    text = re.sub(r"://[^/@\s]+@", "://", text)  # a URL may hold a login
    return _HOME.sub("~", text.replace(home, "~") if len(home) > 1 else text)


def _file_name(path: str) -> str:
    return re.split(r"[\\/]", path)[-1]


def anonymous(plan: Plan) -> Plan:
    plan = without_secrets(plan)
    changes: dict[str, Any] = {}
    for name in NAMES:
        value = getattr(plan.settings, name)
        if name in ("projector", "draft_model"):
            changes[name] = _file_name(value)
        elif isinstance(value, str):
            changes[name] = _impersonal(value)
        elif isinstance(value, tuple):
            changes[name] = tuple(map(_impersonal, value))
    return replace(
        plan,
        model=plan.model.renamed(path=_file_name(plan.model.path)),
        settings=replace(plan.settings, **changes),
        passthrough=tuple(map(_impersonal, plan.passthrough)),
        env=tuple((name, _impersonal(value)) for name, value in plan.env),
    )


def _plain(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|!#])", r"\\\1", " ".join(text.split()))


def for_sharing(figures: Estimate, target: str, dialect: Dialect) -> str:
    plan = anonymous(figures.plan_to_run)
    text = FORMATS[target].write(plan, replace(dialect, path="")).text.rstrip()
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    rows = [
        (
            _plain(f"{usage.device.label} {usage.device.description}"),
            *map(format_size, (usage.weights, usage.context, usage.compute, usage.used)),
            format_size(usage.device.capacity),
        )
        for usage in figures.usage.values()
    ]
    heads = ("Device", "Weights", "Context", "Compute", "Used", "Capacity")
    table = [f"| {' | '.join(row)} |" for row in (heads, ("---", *["--:"] * 5), *rows)]
    title = f"{_plain(plan.model.name)}, {figures.certainty.word} figures from Layerdeck"
    return "\n".join(
        (
            title,
            "",
            fence,
            text,
            fence,
            "",
            *table,
            "",
            _plain(_impersonal(verdict_sentence(figures))) if isinstance(figures, Figures) else "",
            "",
        )
    )
