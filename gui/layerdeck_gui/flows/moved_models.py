"""Finds the plans and chats whose model is gone, and points them at where it is now."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from layerdeck.base.errors import InputError
from layerdeck.base.files import read_text
from layerdeck.base.toml_file import parse_document
from layerdeck.library.hub.names import is_hub_source
from layerdeck.library.local.saved_plans import save_and_record
from layerdeck.library.sources import open_plan
from layerdeck.model import samples
from layerdeck.model.model import Model
from layerdeck.plan.file import VERSION
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import NAMES
from layerdeck.workflows.autosave import Autosave
from layerdeck.workflows.conversation import Conversation
from layerdeck.workflows.named_plans import all_plans


@dataclass
class MissingModel:
    path: Path
    plans: dict[Path, int | None] = field(default_factory=dict)  # with the layers that each is for
    chat: Conversation | None = None


def _model_named_in(path: Path) -> tuple[str, int | None]:
    """The source and the number of layers of a plan file's model, which is not opened."""
    from layerdeck.plan.schema import validate_plan  # slow to import

    stored = validate_plan(parse_document(read_text(path), path.name, "plan", VERSION))
    if stored.model.startswith(samples.PREFIX) or is_hub_source(stored.model):
        return stored.model, stored.layer_count
    file = path.absolute().parent / os.path.expanduser(stored.model)  # noqa: PTH111
    return os.path.normpath(file), stored.layer_count


def missing_models(other_plans: Sequence[Path] = ()) -> list[MissingModel]:
    """Those that a chat, a saved or unsaved plan, or one of `other_plans` is for."""
    found: dict[str, MissingModel] = {}
    for plan in (*all_plans(), *(kept.path for kept in Autosave().found()), *other_plans):
        with suppress(InputError):
            source, layers = _model_named_in(plan)
            found.setdefault(source, MissingModel(Path(source))).plans[plan.resolve()] = layers
    for chat in Conversation.stored():
        found.setdefault(chat.source, MissingModel(Path(chat.source))).chat = chat
    files = (one for one in found.values() if one.path.is_absolute())
    return [one for one in files if not os.path.exists(one.path)]  # noqa: PTH110


def _moved_along(value: Any, old: Path, new: Path) -> Any:
    """A setting that names a file in the model's old folder, if that is in the new one now."""
    if isinstance(value, tuple):
        return tuple(_moved_along(item, old, new) for item in value)
    if not isinstance(value, str) or not Path(value).is_relative_to(old):
        return value
    moved = str(new / Path(value).relative_to(old))
    files = [re.sub(r":-?[0-9.]+$", "", text) for text in (value, moved)]  # without their scale
    return moved if list(map(os.path.exists, files)) == [False, True] else value


def with_moved_companions(plan: Plan, old_model: Path) -> Plan:
    """Drafts, projectors and adapters usually move together with their model."""
    old, new = old_model.parent, Path(plan.model.source).parent
    settings = {name: _moved_along(getattr(plan.settings, name), old, new) for name in NAMES}
    return replace(plan, settings=replace(plan.settings, **settings))


def _relocate_plan(path: Path, old_model: Path, model: Model) -> list[str]:
    plan, changes = open_plan(path, model)
    autosave, status = Autosave(), path.stat()
    save = autosave.write if autosave.holds(path) else save_and_record
    save(with_moved_companions(plan, old_model), path)
    os.utime(path, (status.st_atime, status.st_mtime))  # The plan saved last is still the same one.
    return changes


def relocate(missing: MissingModel, model: Model) -> list[str]:
    """Returns a sentence for each plan that had to change, or could not be moved."""
    if model.kind != "model" or set(missing.plans.values()) - {None, model.layer_count}:
        raise InputError(f"{model.name} is not the model that was at {missing.path}.")
    remarks = []
    for path in missing.plans:
        try:
            changes = _relocate_plan(path, missing.path, model)
        except (InputError, OSError) as error:
            changes = [str(error)]
        remarks += [f"{path.stem}: {change}" for change in changes]
    if missing.chat:
        missing.chat.move_to(model)
    return remarks
