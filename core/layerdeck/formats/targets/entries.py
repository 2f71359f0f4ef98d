"""What the configs with one entry for each model have in common."""

import re
from collections.abc import Callable, Iterable

from layerdeck.base.errors import InputError
from layerdeck.formats.llamacpp.parse import Flags
from layerdeck.formats.targets.results import Candidate
from layerdeck.plan.plan import Plan


def entry_name(plan: Plan) -> str:
    """The model's name, cut down to what needs no escape in a config or a URL."""
    name = re.sub(r"[^\w.]+", "-", plan.model.name)[:100].strip("-._")
    return "model" if name in ("", "default") else name


def candidates(names: Iterable[str], read_entry: Callable[[str], Flags]) -> list[Candidate]:
    """One broken entry doesn't hide the others: it is named in their repairs."""
    found, problems = [], []
    for name in names:
        try:
            found.append(Candidate(name, read_entry(name)))
        except InputError as error:
            problems.append(f"{name!r}: {error}")
    if not found:
        raise InputError(f"In {problems[0]}" if problems else "No entry runs llama-server.")
    for candidate in found:
        candidate.flags.repairs += [f"Left out {problem}" for problem in problems[:5]]
    return found
