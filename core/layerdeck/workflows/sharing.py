"""A plan as a forum post: its command without keys or home paths, and a table of its memory."""

import copy
import re
from dataclasses import replace
from pathlib import Path

from layerdeck.base.units import format_size
from layerdeck.formats.llamacpp.dialect import Dialect
from layerdeck.formats.llamacpp.flags import group_flags
from layerdeck.formats.targets.registry import FORMATS
from layerdeck.memory.figures import Figures
from layerdeck.plan.plan import Plan

_SECRET = re.compile(r"(?i)(?:^|[-_])(key|token|secret|password|passwd|auth|hft)(?:$|[-_]file$)")
_HOME = re.compile(r"(?i)(/home/|/Users/|[A-Z]:[\\/]+Users[\\/]+)[^\\/]+|/root(?=/|$)")


def _without_home(text: str) -> str:
    home = str(Path.home())
    return _HOME.sub("~", text.replace(home, "~") if len(home) > 1 else text)


def _file_name(path: str) -> str:
    return re.split(r"[\\/]", path)[-1]


def anonymous(plan: Plan) -> Plan:
    model = copy.copy(plan.model)
    model.path = _file_name(model.path)
    groups = [group for group in group_flags(plan.passthrough) if not _SECRET.search(group[0])]
    settings = plan.settings
    return replace(
        plan,
        model=model,
        settings=replace(
            settings,
            projector=_file_name(settings.projector),
            draft_model=_file_name(settings.draft_model),
        ),
        passthrough=tuple(_without_home(word) for group in groups for word in group),
        env=tuple((n, _without_home(v)) for n, v in plan.env if not _SECRET.search(n)),
    )


def _plain(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|!#])", r"\\\1", " ".join(text.split()))


def for_sharing(figures: Figures, target: str, dialect: Dialect) -> str:
    plan = anonymous(figures.plan)
    text = FORMATS[target].write(plan, replace(dialect, path="")).text.rstrip()
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    rows = [
        (
            _plain(f"{name} {usage.device.description}{' (virtual)' * usage.device.virtual}"),
            *map(format_size, (usage.weights, usage.context, usage.compute, usage.used)),
            format_size(usage.device.capacity),
        )
        for name, usage in figures.usage.items()
    ]
    heads = ("Device", "Weights", "Context", "Compute", "Used", "Capacity")
    table = [f"| {' | '.join(row)} |" for row in (heads, ("---", *["--:"] * 5), *rows)]
    title = f"{_plain(plan.model.name)}, {figures.certainty.value} figures from Layerdeck"
    return "\n".join((title, "", fence, text, fence, "", *table, ""))
