"""Makes one plan of several sources. Later ones win: plan file, imported text, options, flags."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from layerdeck.base.errors import InputError
from layerdeck.base.units import GIB
from layerdeck.engine.builds.programs import list_devices
from layerdeck.engine.detect import detect_machine, engine_info, machine_of, with_rpc_server
from layerdeck.formats.llamacpp.flags import group_flags
from layerdeck.formats.llamacpp.parse import Flags
from layerdeck.hardware import backends, hexagon
from layerdeck.hardware.machine import Device, Machine, Origin, with_loopback_devices
from layerdeck.library.sources import is_plan_file, open_model, open_plan
from layerdeck.model.model import Model
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.plan import Plan
from layerdeck.plan.remap import with_machine
from layerdeck.plan.resolve import resolve
from layerdeck.plan.rules import rule_remarks
from layerdeck.plan.spec import LoadSpec
from layerdeck.workflows.importing import is_remote

UNKNOWN_RPC_CAPACITY = 8 * GIB


@dataclass
class Request:
    source: str = ""
    imported: Flags = field(default_factory=Flags)
    typed: Flags = field(default_factory=Flags)
    machine: Machine | None = None  # in place of the plan's or the detected one
    headroom: int | None = None
    loopback: int = 0
    connect: bool = False  # the user agrees to contact the hosts of imported text
    server: str | None = None  # the user's llama-server, whose devices are the detected ones
    runnable_only: bool = False  # detect no cards that the embedded engine can't drive


@dataclass(frozen=True)
class Assembled:
    plan: Plan
    spec: LoadSpec  # as the sources gave it, with their rules in their order
    remarks: list[str]


def _model_and_plan(request: Request) -> tuple[Model, Plan | None, list[str]]:
    unnamed = not request.typed.model and (not request.source or is_plan_file(request.source))
    if unnamed and is_remote(request.imported.model) and not request.connect:
        raise InputError(
            f"The imported text names {request.imported.model}, which is not contacted unasked; "
            "give a model as SOURCE, or add --connect."
        )
    if not is_plan_file(request.source):
        source = request.typed.model or request.source or request.imported.model
        if not source:
            raise InputError("No model was given; name a GGUF file, a sample or a plan.")
        return open_model(source), None, []
    other = request.typed.model or request.imported.model
    plan, changes = open_plan(Path(request.source), open_model(other) if other else None)
    return plan.model, plan, changes


def with_endpoints(
    machine: Machine, endpoints: Iterable[str], connect: bool, remarks: list[str]
) -> Machine:
    """Give each RPC address a device: one that the user described, or else a new one."""
    endpoints = list(dict.fromkeys(endpoints))
    spare = [d for d in machine.devices if d.endpoint and d.virtual and d.endpoint not in endpoints]
    origin = Origin.REMOTE if connect else Origin.VIRTUAL
    for endpoint in endpoints:
        described = [d for d in machine.devices if d.endpoint == endpoint]
        if not described and spare:
            described = [replace(spare.pop(0), endpoint=endpoint, remote_index=0)]
        for device in described:
            machine = machine.with_device(
                replace(device, origin=origin) if device.virtual else device
            )
        if not described and connect:
            machine = with_rpc_server(machine, endpoint)
        elif not described:
            name = machine.free_name(backends.RPC)
            machine = machine.with_device(Device(name, UNKNOWN_RPC_CAPACITY, endpoint=endpoint))
            remarks.append(
                f"The RPC server {endpoint} was not contacted; a virtual {name} of 8 GiB stands "
                "for it until you connect."
            )
    return machine


def with_sessions(machine: Machine, env: dict[str, str]) -> Machine:
    """Add the Hexagon sessions that the variables ask for, unless some are described already."""
    asked = env.keys() & {hexagon.DEVICES_VARIABLE, "GGML_HEXAGON_NDEV"}
    if asked and not any(device.backend is backends.HEXAGON for device in machine.devices):
        for session in hexagon.sessions(env):
            machine = machine.with_device(Device(session.name, hexagon.limits(env).mapping))
    return machine


def _detect(request: Request) -> Machine:
    if request.server:
        return machine_of(list_devices(request.server, request.imported.env | request.typed.env))
    return machine_of(engine_info().devices) if request.runnable_only else detect_machine()


def _machine(request: Request, base: Plan | None, remarks: list[str]) -> Machine:
    machine = request.machine or (base.machine if base else _detect(request))
    machine = with_loopback_devices(machine, request.loopback)
    if request.typed.rpc:
        machine = with_endpoints(machine, request.typed.rpc, True, remarks)
    else:
        machine = with_endpoints(machine, request.imported.rpc, request.connect, remarks)
    machine = with_sessions(machine, request.imported.env | request.typed.env)
    for device in machine.all if request.headroom is not None else ():
        machine = machine.with_device(replace(device, headroom=request.headroom))
    return machine


def _mend_buffers(spec: LoadSpec, machine: Machine, remarks: list[str]) -> LoadSpec:
    rules = []
    for rule in spec.overrides:
        device = machine.find(re.sub(r"(?i)^RPC\[", "RPC0[", rule.buffer))
        if device and device.buffer != rule.buffer:
            remarks.append(f"Read the buffer {rule.buffer} as {device.buffer}, its exact name.")
        rules.append(replace(rule, buffer=device.buffer) if device else rule)
    return replace(spec, overrides=tuple(rules))


def _without_token(spec: LoadSpec, remarks: list[str]) -> LoadSpec:
    groups = [g for g in group_flags(spec.passthrough) if g[0] not in ("-hft", "--hf-token")]
    kept = replace(
        spec,
        passthrough=tuple(word for group in groups for word in group),
        env=tuple(pair for pair in spec.env if pair[0] != "HF_TOKEN"),
    )
    if kept != spec:
        remarks.append("Dropped the Hugging Face token, which is never stored in a plan.")
    return kept


def apply_flags(
    layers: Iterable[Flags], model: Model, machine: Machine, base: Plan | None = None
) -> Assembled:
    """Lay sources of flags over a plan, or over llama-server's defaults."""
    layers = list(layers)
    remarks = [repair for flags in layers for repair in flags.repairs]
    spec = replace(compile_plan(base), settings=base.settings, env=base.env) if base else LoadSpec()
    for flags in layers:
        spec = flags.over(spec)
    spec = _without_token(_mend_buffers(spec, machine, remarks), remarks)
    if any(flags.overrides for flags in layers):
        remarks += rule_remarks(spec.overrides, model)
    if base and not any(flags.placement for flags in layers):
        plan = replace(base, settings=spec.settings, passthrough=spec.passthrough, env=spec.env)
    else:
        plan = resolve(spec, model, machine)
        if any(spec.tensor_split[len(plan.devices) :]) and spec.split_mode != "none":
            remarks.append(f"-ts has more shares than the {len(plan.devices)} devices in use.")
    return Assembled(plan, spec, list(dict.fromkeys(remarks)))


def assemble(request: Request) -> Assembled:
    model, base, remarks = _model_and_plan(request)
    machine = _machine(request, base, remarks)
    if base and machine != base.machine:
        base, changes = with_machine(base, machine)
        remarks += changes
    result = apply_flags((request.imported, request.typed), model, machine, base)
    return replace(result, remarks=remarks + result.remarks)
