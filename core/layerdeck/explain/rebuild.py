"""Rebuilds the plan that a log was written by, and names whatever had to be guessed."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from layerdeck.base.errors import InputError
from layerdeck.explain.account import NoContextError, logged_buffers, shortage_of
from layerdeck.explain.files import find_model, local_file, model_mismatch
from layerdeck.explain.machine import rebuild_machine
from layerdeck.explain.placement import matching_placement
from layerdeck.formats.importing import read_import
from layerdeck.formats.llamacpp.other_programs import IK
from layerdeck.formats.llamacpp.parse import Flags
from layerdeck.formats.llamacpp.server_log.command import command_texts
from layerdeck.formats.llamacpp.server_log.starts import ServerLog, Start
from layerdeck.hardware.buffers import Owner
from layerdeck.hardware.machine import Machine
from layerdeck.hardware.visibility import visibility_variables
from layerdeck.library.sources import is_plan_file, open_plan
from layerdeck.model.model import Model
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import AUTOMATIC_SLOTS, parse_setting
from layerdeck.plan.spec import cpu_experts_rules
from layerdeck.workflows.assemble import Request, assemble

_PLACING = {"n_gpu_layers", "tensor_split", "overrides"}  # With none, the server fits by itself.
# These remarks are about how the command was read, and have no bearing on its fault.
_ON_READING = re.compile(r"Removed the prompt|relies on the server's own --fit")
_COMPANION_FILES = {"draft_model": "draft", "projector": "projector"}


@dataclass(frozen=True)
class Rebuilt:
    plan: Plan
    guessed: tuple[str, ...] = ()  # each a sentence
    remarks: tuple[str, ...] = ()
    settings_known: bool = True  # so the log's cache and compute can be compared with ours
    is_self_fitted: bool = False  # The server placed it, and the log doesn't show how.


def logged_command(log: ServerLog) -> Flags | None:
    for text in command_texts(log, log.last):
        with suppress(InputError):
            if len(candidates := read_import(text)) == 1:
                return candidates[0].flags
    return None


def _logged_settings(start: Start, command: Flags) -> dict[str, Any]:
    """The command's, and the log's where the command is silent."""
    told = {}
    for name, text in start.front_end.settings.items():
        with suppress(InputError):
            told[name] = parse_setting(name, text)
    told |= start.facts.settings
    if told.get("slots") == AUTOMATIC_SLOTS and told.get("kv_unified"):
        del told["slots"], told["kv_unified"]  # That is the server's own choice.
    if "slots" in command.settings:
        told.pop("kv_unified", None)
    return told | command.settings


def _with_local_files(settings: dict[str, Any], guessed: list[str]) -> dict[str, Any]:
    settings = dict(settings)
    for name, noun in _COMPANION_FILES.items():
        if (named := settings.pop(name, "")) and (path := local_file(named)):
            settings[name] = path
        elif named:
            guessed.append(
                f"The {noun} {named} takes only what the log shows of it. It was not found here, "
                "so add it to the arguments yourself."
            )
    return settings


def _logged_placement(start: Start, machine: Machine, command: Flags) -> dict[str, Any]:
    told: dict[str, Any] = {}
    in_use = [name for used in start.facts.in_use for name in start.sizes.devices_of(used, machine)]
    if in_use and "split_mode" not in command.placement:
        told["devices"] = tuple(in_use)
    if start.sizes.tensor_split:
        told["split_mode"] = "tensor"
    for layers in (start.front_end.gpu_layers, start.facts.gpu_layers):
        if layers is not None:
            told["n_gpu_layers"] = layers
    if start.front_end.cpu_experts:
        told["overrides"] = tuple(cpu_experts_rules(start.front_end.cpu_experts))
    return told | command.placement


def _with_logged_weights(plan: Plan, start: Start) -> Plan | None:
    """None if the log doesn't show the placement."""
    weights: Counter[str] = Counter()
    for buffer in logged_buffers(start, plan.machine):
        if buffer.owner is Owner.MODEL and buffer.weights:
            weights[buffer.device] += buffer.weights
    complete = bool(weights)
    shortage = shortage_of(start, plan.machine)
    if not complete and shortage and shortage.asked and shortage.is_of_weights:
        if shortage.is_piece:
            return None
        weights[shortage.device] = shortage.asked
    if not plan.devices:
        return plan
    return matching_placement(plan, weights, complete)


def _untold_settings(plan: Plan, told: set[str]) -> Iterator[str]:
    if "micro_batch" not in told:
        yield f"a micro-batch of {plan.settings.micro_batch}"
    if "cache_k" not in told:
        yield f"an {plan.settings.cache_k} cache"


def _has_fitted_itself(start: Start, command: Flags) -> bool:
    """A server that got as far as serving had found a placement that fits."""
    may_have = start.facts.is_self_fitted or (command.fit.by_default and start.loaded)
    return may_have and command.fit.on is not False and start.facts.gpu_layers is None


def _stored_machine(request: Request, here: Callable[[], Machine]) -> Callable[[], Machine]:
    if is_plan_file(request.source):
        return lambda: open_plan(Path(request.source))[0].machine
    return here


def _model(start: Start, request: Request, command: Flags, guessed: list[str]) -> Model | None:
    """None if the user has named one."""
    if request.source or request.typed.model:
        return None
    names = [name for name in (start.facts.model, command.model) if name]
    named = next(filter(local_file, names), names[0] if names else "")
    return find_model(named, start.facts, request.open_model, guessed)


def rebuild(log: ServerLog, request: Request, here: Callable[[], Machine]) -> Rebuilt:
    """Raises InputError, which says what is lacking, if the log and the request tell too little.

    `request.machine` is one that the user described, and `here` gives the one at hand.
    """
    start, guessed = log.last, list[str]()
    command = request.imported if request.imported != Flags() else logged_command(log)
    has_command = command is not None or is_plan_file(request.source)
    command = command or Flags()
    model = _model(start, request, command, guessed)
    machine = rebuild_machine(start, request.machine, _stored_machine(request, here), guessed)
    if not (request.machine and request.machine.devices):
        # The log names the cards as the server saw them, so its variables are applied already.
        machine = replace(machine, seen_with=visibility_variables(command.env | request.typed.env))
    imported = replace(
        command,
        model="",
        settings=_with_local_files(_logged_settings(start, command), guessed),
        placement=_logged_placement(start, machine, command),
    )
    if is_plan_file(request.source):
        imported = replace(command, model="")
    source = model.source if model else request.source
    assembled = assemble(replace(request, source=source, imported=imported, machine=machine))
    plan = replace(assembled.plan, model=model) if model else assembled.plan
    placed = _PLACING & {*command.placement, *request.typed.placement}
    is_self_fitted = False
    if not placed and not is_plan_file(request.source):
        matching = _with_logged_weights(plan, start)
        is_self_fitted = not matching and _has_fitted_itself(start, command)
        if is_self_fitted:
            guessed.append("The server's own --fit placed the model as Fit would, to its margin.")
        elif not matching and not start.front_end.name:
            guessed.append("The placement was llama-server's default; the log doesn't show it.")
        plan = matching or plan
    told = {*imported.settings, *request.typed.settings}
    if "context" not in told and not is_plan_file(request.source):
        raise NoContextError(
            "The log doesn't show the context, and no plan can be sized without it. Give it, as "
            "in -- -c 32768, or paste the command above the log."
        )
    if not has_command and (untold := list(_untold_settings(plan, told))):
        guessed.append(f"The command had {' and '.join(untold)}; the log doesn't say.")
    if any(IK in remark for remark in assembled.remarks):
        guessed.append(f"{IK} takes the same flags and memory as llama.cpp.")
    if mismatch := model_mismatch(plan.model, start.facts):
        guessed.append(mismatch)
    return Rebuilt(
        plan,
        tuple(guessed),
        tuple(remark for remark in assembled.remarks if not _ON_READING.search(remark)),
        settings_known=has_command or {"context", "micro_batch", "cache_k"} <= told,
        is_self_fitted=is_self_fitted,
    )
