"""Sets kept results side by side: their speeds, and the settings in which they differ."""

from collections.abc import Sequence
from hashlib import sha256

from layerdeck.base.errors import InputError
from layerdeck.formats.llamacpp.secrets import without_secrets
from layerdeck.model.model import Model
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import NAMES
from layerdeck.tune.bench.records import Rate, Result


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return ", ".join(value) or "none"
    return str(value) if value or isinstance(value, float) else "default"


def _plan_facts(plan: Plan) -> dict[str, str]:
    homes = [f"{name} {share}" for name, share in zip(plan.devices, plan.shares, strict=True)]
    # The digest tells apart two sets of as many pins.
    digest = sha256(repr(plan.pins).encode()).hexdigest()[:4]
    return {
        "CPU expert layers": str(plan.cpu_experts),
        "Layers at home": ", ".join(homes) or "all on the CPU",
        "Pins": f"{len(plan.pins)} (set {digest})" if plan.pins else "none",
        "Split mode": plan.split_mode,
        "Pipelining": _shown(plan.pipelining),
        **{n.replace("_", " ").capitalize(): _shown(getattr(plan.settings, n)) for n in NAMES},
        "Other flags": " ".join(plan.passthrough) or "none",
        "Environment": " ".join(map("=".join, plan.env)) or "none",
        "Devices": ", ".join(d.description or d.name for d in plan.machine.all),
    }


def _facts(result: Result, model: Model) -> dict[str, str]:
    try:
        facts = _plan_facts(without_secrets(result.plan(model)))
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
    rows = {title: [known.get(title, "") for known in facts] for title in titles}
    return {
        "Generation": _against_first([result.generation for result in results]),
        "Prompt": _against_first([result.prompt for result in results]),
        **{title: cells for title, cells in rows.items() if len(set(cells)) > 1},
    }
