"""Finds on this computer the files that a log names. No host is ever contacted for one."""

import os
from pathlib import PureWindowsPath

from layerdeck.base.errors import InputError
from layerdeck.base.units import format_size
from layerdeck.explain.account import TooLittleError
from layerdeck.formats.llamacpp.server_log.facts import Facts
from layerdeck.library.local.finding import find
from layerdeck.library.local.places import Place, app_places, user_folders
from layerdeck.library.sources import open_model
from layerdeck.model.model import Model
from layerdeck.workflows.importing import is_remote, model_or_stand_in

_SAME_SIZE = 0.01  # The log rounds a file's size to hundredths.


def local_file(named: str) -> str:
    """The file itself, one of its name in the library, or nothing."""
    if not named:
        return ""
    if not is_remote(named) and os.path.isfile(os.path.expanduser(named)):  # noqa: PTH111, PTH113
        return named
    name = PureWindowsPath(named).name  # It cuts at both kinds of slash.
    for found in find([*app_places(), *map(Place, user_folders())], lambda: None):
        if found.files[0].name == name and not found.unfinished:
            return str(found.files[0])
    return ""


def find_model(named: str, facts: Facts, open_one: Model | None, guessed: list[str]) -> Model:
    """The log's own model, or else a stand-in that has its name or its very size."""
    if path := local_file(named):
        return open_model(path)
    try:
        model = model_or_stand_in(PureWindowsPath(named).name, open_one, [])
    except InputError:
        model = None
    has_its_name = model and PureWindowsPath(model.path).name == PureWindowsPath(named).name
    if model is None or model_mismatch(model, facts) or not (has_its_name or facts.weights):
        lack = f"{named} is not on this computer" if named else "The log names no model"
        raise TooLittleError(f"{lack}; name the model to get a plan that fits.")
    guessed.append(f"{model.name} stands for {named or 'the model'}, which was not found here.")
    return model if model.files or not named else model.renamed(path=named)


def model_mismatch(model: Model, facts: Facts) -> str:
    """A sentence on how the model differs from the log's; or nothing."""
    if facts.architecture not in ("", model.architecture):
        return f"{model.name} is a {model.architecture} model, the log's a {facts.architecture}."
    if facts.weights and abs(facts.weights - model.nbytes) > facts.weights * _SAME_SIZE:
        return (
            f"{model.name} has {format_size(model.nbytes)} of weights and the log's model "
            f"{format_size(facts.weights)}, so the figures hold only for the former."
        )
    return ""
