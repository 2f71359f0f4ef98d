"""Has somebody's llama-server size a plan itself, without loading weights.

The server's fitting dry run is read from its log. llama-fit-params is not asked, because it has
no --kv-unified, which is the server's default, and reserves logits that newer servers don't.
"""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from layerdeck.base.cancel import Check
from layerdeck.base.errors import EngineError, InputError, RefusedError, os_reason
from layerdeck.base.units import MIB
from layerdeck.engine.process import children
from layerdeck.engine.process.programs import devices_in
from layerdeck.engine.process.watching import Ending, watch
from layerdeck.formats.llamacpp.ambient import ambient_settings, without_config_files
from layerdeck.formats.llamacpp.dialect import Dialect
from layerdeck.formats.llamacpp.fit_log import FitLog, Stage
from layerdeck.formats.llamacpp.server_log.breakdown import HOST_ROW
from layerdeck.formats.llamacpp.sizing_arguments import can_size, sizing_arguments
from layerdeck.hardware.buffers import Buffer, device_of
from layerdeck.hardware.machine import CPU
from layerdeck.model.model import Model
from layerdeck.model.standin import write_standin
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.plan import Plan

PATIENCE_SECONDS = 45


class UnaskableError(EngineError):
    """The build has no way to size such a plan here. Any other failure is the build's own."""


@dataclass(frozen=True)
class ServerSizes:
    """The model and its context, as the build sizes them."""

    # One for each device and the host, named as the device, and one for each buffer type that
    # the build lists apart. Weights and context are rounded down to whole MiB.
    totals: tuple[Buffer, ...]
    expert_cache: tuple[Buffer, ...]  # it is part of the totals' context too
    flash_attention: bool


def _check_askable(dialect: Dialect, plan: Plan, env: Mapping[str, str]) -> None:
    if dialect.is_ik:
        raise EngineError("it can't be asked, and its cache and compute are not llama.cpp's")
    if not can_size(dialect):
        raise UnaskableError("it is too old to size a plan without loading it")
    if compile_plan(plan).rpc:
        raise UnaskableError("it would have to contact the plan's RPC servers")
    if plan.split_mode != "layer":
        raise UnaskableError(f"its dry run gives no card's share in split mode {plan.split_mode}")
    if source := next(ambient_settings(env), None):
        raise EngineError(f"{source} would give it further flags, which may open the network")


def _check_in_time(ending: Ending) -> None:
    if ending.overdue:
        raise EngineError(f"it gave no answer in {PATIENCE_SECONDS} s")


def _check_devices(dialect: Dialect, plan: Plan, env: Mapping[str, str], check: Check) -> None:
    for_draft = (name for name in plan.settings.draft_devices if name.lower() != "none")
    missing = dict.fromkeys((*plan.devices, *for_draft))

    def has_all(line: str) -> bool:
        for device in devices_in(line):
            missing.pop(device.name, None)
        return not missing

    if missing:
        command = [*dialect.command(), "--list-devices"]
        ending = watch(command, env, has_all, PATIENCE_SECONDS, check)
        _check_in_time(ending)
        if missing and ending.status:
            raise EngineError(children.describe_exit("it", ending.status, ending.last_words))
    if missing:
        raise UnaskableError(f"it has no {' and no '.join(missing)} on this computer")


@contextmanager
def _model_file(model: Model) -> Iterator[str]:
    """The real file where there is one, since a build may refuse its tokenizer."""
    if model.files:
        yield model.files[0]
        return
    with tempfile.TemporaryDirectory(prefix="layerdeck-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "standin.gguf")
        write_standin(model, path)
        yield str(path)


def _dry_run(dialect: Dialect, plan: Plan, env: Mapping[str, str], check: Check) -> FitLog:
    log = FitLog()

    def is_enough(line: str) -> bool:
        log.feed(line)
        return log.finished

    with _model_file(plan.model) as path:
        command = [*dialect.command(), *sizing_arguments(plan, dialect, path, children.free_port())]
        ending = watch(command, env, is_enough, PATIENCE_SECONDS, check)
    if log.stage is Stage.SIZED:
        return log
    _check_in_time(ending)
    if log.stage is Stage.REFUSED:
        if plan.model.files:
            raise RefusedError(log.first_error)
        raise EngineError(f"it refuses the model's header without its file: {log.first_error}")
    if ending.status:
        raise EngineError(children.describe_exit("it", ending.status, ending.last_words))
    raise EngineError("its log is not in a form that Layerdeck knows")


def _sizes(log: FitLog, plan: Plan) -> ServerSizes:
    def holder(name: str) -> str:
        device = device_of(name, plan.machine)
        if device not in (CPU, *plan.devices):
            raise EngineError(f"it reports memory in {name}, which Layerdeck doesn't know")
        return device

    totals = {}
    for row in log.rows:
        name = CPU if row.name == HOST_ROW else row.name
        totals[name] = Buffer(name, holder(name), row.weights, row.context, row.compute)
    if absent := [name for name in plan.devices if name not in totals]:
        raise EngineError(f"its figures leave out {' and '.join(absent)}")
    for device in (CPU, *plan.devices):
        total = totals[device]
        finer = sum(size for name, size in log.compute.items() if holder(name) == device)
        agrees = total.compute <= finer <= total.compute + MIB
        totals[device] = replace(total, compute=finer if agrees else total.compute + MIB)
    caches = (Buffer(name, holder(name), context=size) for name, size in log.expert_cache.items())
    return ServerSizes(tuple(totals.values()), tuple(caches), log.flash_attention)


def size_on_server(dialect: Dialect, plan: Plan, check: Check) -> ServerSizes:
    env = without_config_files(children.child_environment(dict(compile_plan(plan).env)))
    _check_askable(dialect, plan, env)
    try:
        _check_devices(dialect, plan, env, check)
        return _sizes(_dry_run(dialect, plan, env, check), plan)
    except InputError as error:
        raise EngineError(str(error)) from None
    except OSError as error:
        raise EngineError(f"it could not be started: {os_reason(error)}") from None
