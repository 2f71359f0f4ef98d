"""Whether a plan can run on a build, and the machines on which it could."""

from dataclasses import replace
from typing import NamedTuple

from layerdeck.engine.build import Build
from layerdeck.engine.detect import engine_has_rpc
from layerdeck.engine.runners.base import run_obstacle
from layerdeck.fit.for_build import fit_for_build
from layerdeck.fit.goals import DEFAULT_GOAL
from layerdeck.fit.paging import device_excess
from layerdeck.formats.llamacpp import flags
from layerdeck.hardware.machine import Machine, with_loopback_devices
from layerdeck.library.sources import is_plan_file
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.plan import Plan
from layerdeck.plan.remap import Remapped, on_real_devices
from layerdeck.workflows.assemble import Assembled, Request, assemble
from layerdeck.workflows.server_fit import places_by_hand


class Readiness(NamedTuple):
    obstacle: str | None
    here: Machine  # this computer, with the devices that the build can drive
    bound: Remapped  # the plan, with its cards under the names that the build gives them
    has_loopback: bool = True


def needs_no_devices(plan: Plan) -> bool:
    """Whether any build can run the plan, so that none has to be asked."""
    return run_obstacle(plan, offered=()) is None


def readiness(plan: Plan, build: Build) -> Readiness:
    """This is slow where the build has to be asked for its devices."""
    if plan.model.files and not needs_no_devices(plan):
        here = build.runnable_machine(dict(compile_plan(plan).env))
    else:
        here = Machine(plan.machine.cpu)
    bound = on_real_devices(plan, here)
    obstacle = run_obstacle(bound.plan, here.devices)
    return Readiness(obstacle, here, bound, not obstacle or engine_has_rpc())


def loopback_twin(plan: Plan, here: Machine) -> Machine:
    """A machine with a real loopback device in place of each of the plan's."""
    bare = Machine(here.cpu, name="Loopback")
    return with_loopback_devices(bare, len(plan.devices), here.cpu.capacity)


def unapplied(plan: Plan, build: Build) -> str:
    """A sentence, without its full stop, on what a run on this build goes without; or nothing."""
    as_run = build.as_run(plan)
    names = [
        flag.long
        for name, flag in flags.BY_SETTING.items()
        if getattr(plan.settings, name) != getattr(as_run.settings, name)
    ]
    if not as_run.passthrough:
        names += (group[0] for group in flags.group_flags(plan.passthrough))
    needed = "a newer llama-server" if build.can_serve else "a llama-server as the build"
    return f"This run goes without {', '.join(names)}, for lack of {needed}" if names else ""


def assemble_for_a_run(request: Request) -> Assembled:
    """A model that nobody has placed is fitted, if the cards can't hold all of it."""
    assembled = assemble(replace(request, runnable_only=True))
    plan, layers = assembled.plan, (request.imported, request.typed)
    is_placed = any(places_by_hand(layer) or layer.fit.on is False for layer in layers)
    if is_placed or is_plan_file(request.source) or not plan.devices:
        return assembled
    with Sizer(build=request.build) as sizer:
        if not device_excess(sizer.estimate(plan)):
            return assembled
        fitted = fit_for_build(sizer, plan, DEFAULT_GOAL)
    if not fitted.accepted:
        return assembled
    said = " ".join(("The model is larger than the devices, so it was fitted.", *fitted.changes))
    return replace(assembled, plan=fitted.figures.plan, remarks=[*assembled.remarks, said])
