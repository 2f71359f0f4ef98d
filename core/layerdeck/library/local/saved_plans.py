"""Which plan files belong to which model."""

import os
from contextlib import suppress
from pathlib import Path

from layerdeck.base.errors import InputError
from layerdeck.base.json_store import Store
from layerdeck.plan.file import save_plan
from layerdeck.plan.plan import Plan

_store = Store("saved-plans")


def record_plan(plan: Plan, path: str | Path) -> None:
    """Note a plan file that was just saved or opened. Failing to is no reason to stop."""
    if plan.model.files:
        with suppress(InputError), _store.changing() as content:
            models = _store.get("models", {})
            content["models"] = models | {os.path.realpath(path): plan.model.files[0]}


def save_and_record(plan: Plan, path: str | Path) -> Path | None:
    """Returns the backup, if one was made."""
    backup = save_plan(plan, path)
    record_plan(plan, path)
    return backup


def plans_by_model() -> dict[str, list[Path]]:
    """The plan files that still exist, by the real path of their model."""
    found: dict[str, list[Path]] = {}
    with suppress(InputError):
        for plan, model in sorted(_store.get("models", {}).items()):
            if isinstance(model, str) and "\0" not in model and os.path.isfile(plan):  # noqa: PTH113
                found.setdefault(os.path.realpath(model), []).append(Path(plan))
    return found
