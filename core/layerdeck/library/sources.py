"""Opens whatever a user names: a model file, a sample, a hub model or a plan file."""

import os
from pathlib import Path

from layerdeck.base.errors import InputError
from layerdeck.base.files import read_text
from layerdeck.formats.llamacpp.stored_flags import check_flags
from layerdeck.library.hub.names import is_hub_source
from layerdeck.library.local.finding import library_name
from layerdeck.model import samples
from layerdeck.model.model import Model
from layerdeck.model.shards import open_file
from layerdeck.plan.file import plan_from_text
from layerdeck.plan.plan import Plan


def is_plan_file(source: str) -> bool:
    return source.lower().endswith(".toml")


def open_model(source: str | os.PathLike[str], folder: Path | None = None) -> Model:
    """Open a path (any shard), `sample:NAME` or `hf:OWNER/REPO:QUANT`."""
    text = os.fspath(source)
    if not text:
        raise InputError("The model's name is empty.")
    if text.startswith(samples.PREFIX):
        return samples.open_sample(text.removeprefix(samples.PREFIX))
    if is_hub_source(text):
        from layerdeck.library.hub.quants import open_hub_model  # its HTTP client is slow to import

        return open_hub_model(text)
    path = (folder or Path()) / os.path.expanduser(text)  # noqa: PTH111
    return open_file(path, library_name(path.absolute()))


def open_plan(path: Path, model: Model | None = None) -> tuple[Plan, list[str]]:
    """A plan file, on its own model or another, and what had to change to make it so."""
    return plan_from_text(
        read_text(path),
        path.name,
        lambda source: model or open_model(source, path.parent),
        check_flags,
    )


def load_plan(path: str | os.PathLike[str]) -> Plan:
    return open_plan(Path(path))[0]
