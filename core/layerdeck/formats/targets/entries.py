"""What the configs with one entry for each model have in common."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager

from layerdeck.base.errors import InputError
from layerdeck.formats.llamacpp.parse import Flags
from layerdeck.formats.llamacpp.repairs import Harmless
from layerdeck.formats.targets.results import Candidate
from layerdeck.plan.plan import Plan


def entry_name(plan: Plan, existing: Container[str] = ()) -> str:
    """The plan's name, its alias or its model's name, whichever comes first.

    Unless an entry has it already, it is cut down to what needs no escape in a config or a URL.
    """
    alias = plan.settings.alias.split(",")[0].strip()
    for name in filter(None, (plan.name, alias)):
        if name in existing:
            return name
        if (plain := re.sub(r"[^\w.:/@+-]+", "-", name)[:100].strip("-.:/")) not in ("", "default"):
            return plain
    name = re.sub(r"[^\w.]+", "-", plan.model.name)[:100].strip("-._")
    return "model" if name in ("", "default") else name


def beside(others: Sequence[str]) -> list[str]:
    """The repair for an entry whose config keeps these others loaded with it."""
    if not others:
        return []
    return [f"The memory of {', '.join(others):.200}, loaded beside this entry, is not counted."]


def what_happened(name: str, existed: bool) -> str:
    return f"{'Updated' if existed else 'Added'} the entry {name}."


@contextmanager
def editing(name: str) -> Iterator[None]:
    """Say which entry an error inside is about, and what the user can do."""
    try:
        yield
    except InputError as error:
        reason = str(error)
        raise InputError(
            f"The entry {name} was left alone: {reason[:1].lower()}{reason[1:]} "
            "Give the plan another name, or save to a new file."
        ) from None


def candidates(
    names: Iterable[str], read_entry: Callable[[str], Flags], made_up: Container[str] = ()
) -> list[Candidate]:
    """One broken entry doesn't hide the others: it is named in their repairs.

    `made_up` are the titles of entries that have no name in the text.
    """
    found, problems = [], []
    for name in names:
        try:
            found.append(Candidate(name, read_entry(name)))
        except InputError as error:
            problems.append(f"{name!r}: {error}")
    if not found:
        raise InputError(f"In {problems[0]}" if problems else "No entry runs llama-server.")
    for candidate in found:
        candidate.flags.entry = "" if candidate.title in made_up else candidate.title
        candidate.flags.repairs += [Harmless(f"Left out {problem}") for problem in problems[:5]]
    return found
