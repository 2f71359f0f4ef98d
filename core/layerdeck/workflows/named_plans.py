"""Plans that Layerdeck keeps under a name, so that nobody has to look after their files."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from layerdeck.base.errors import InputError
from layerdeck.base.files import data_dir, make_folder
from layerdeck.library.local.saved_plans import plans_by_model
from layerdeck.model.model import Model
from layerdeck.plan.plan import Plan

_LONGEST_NAME = 60
_NOT_IN_FILE_NAMES = re.compile(r'[<>:"/\\|?*\0-\x1f]')
_DEVICES_ON_WINDOWS = re.compile(r"(?i)(con|prn|aux|nul|com[0-9]|lpt[0-9])(\..*)?")


def _folder() -> Path:
    return data_dir().absolute() / "plans"


def suggested_name(plan: Plan) -> str:
    model = _NOT_IN_FILE_NAMES.sub("-", plan.model.name).strip(". ")[: _LONGEST_NAME - 10]
    context = f"{plan.context // 1024}k" if plan.context >= 1024 else plan.context
    return f"{model} {context}".strip()


def path_for(model: Model, name: str) -> Path:
    """Where the plan of this name is kept. Its folder is made."""
    name = name.strip()
    if not name or len(name) > _LONGEST_NAME:
        raise InputError(f"A plan needs a name of 1 to {_LONGEST_NAME} characters.")
    if found := _NOT_IN_FILE_NAMES.search(name):
        raise InputError(f"A plan's name can't hold {found[0]!r}, since it names a file too.")
    if name.startswith(".") or _DEVICES_ON_WINDOWS.fullmatch(name):
        raise InputError(f"{name!r} can't be the name of a file; choose another.")
    source = os.path.realpath(model.files[0]) if model.files else model.source
    for known in plans_by_model().get(source, []):  # A model that has moved left its plans behind.
        if known.stem == name and known.is_relative_to(_folder().resolve()):
            return known
    key = hashlib.sha256(os.fsencode(source)).hexdigest()[:8]
    title = re.sub(r"[^A-Za-z0-9.]+", "-", model.name)[:40].strip(".-")
    return make_folder(_folder() / f"{title}-{key}") / f"{name}.toml"


def latest_plan(model: Model) -> Path | None:
    """The plan of a model on disk that was saved last."""
    paths = plans_by_model().get(os.path.realpath(model.files[0]), []) if model.files else []
    with suppress(OSError):
        return max(paths, key=lambda path: path.stat().st_mtime, default=None)
    return None


def all_plans() -> list[Path]:
    """The named ones, and every plan file that the library knows of."""
    known = [path for paths in plans_by_model().values() for path in paths]
    named = [path.resolve() for path in _folder().glob("*/*.toml")]
    return sorted({*known, *named}, key=lambda path: path.stem.casefold())
