"""Whether a plan can run on a build, and the machines on which it could."""

from typing import NamedTuple

from layerdeck.engine.build import Build
from layerdeck.engine.detect import engine_has_rpc
from layerdeck.engine.runners.base import run_obstacle
from layerdeck.formats.llamacpp import flags
from layerdeck.hardware.machine import Machine, with_loopback_devices
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import BASIC, DEFAULTS, SAMPLING

_APPLIED_BY_THE_ENGINE = {*BASIC, "moe_cache_cpu_share"} - {
    "projector",
    "projector_offload",
    "draft_model",
}


class Readiness(NamedTuple):
    obstacle: str | None
    here: Machine  # this computer, with the devices that the build can drive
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
    obstacle = run_obstacle(plan, here.names)
    return Readiness(obstacle, here, not obstacle or engine_has_rpc())


def loopback_twin(plan: Plan, here: Machine) -> Machine:
    """A machine with a real loopback device in place of each of the plan's."""
    bare = Machine(here.cpu, name="Loopback")
    return with_loopback_devices(bare, len(plan.devices), here.cpu.capacity)


def unapplied(plan: Plan, build: Build, samples_as_planned: bool = False) -> str:
    """A sentence on the settings that a run on this build goes without; or nothing."""
    if not build.is_built_in:
        return ""  # what a llama-server has no flag for is among the plan's notes
    changed = [
        flag.long
        for name, flag in flags.BY_SETTING.items()
        if name not in _APPLIED_BY_THE_ENGINE
        and not (samples_as_planned and name in SAMPLING)
        and getattr(plan.settings, name) != getattr(DEFAULTS, name)
    ]
    changed += (group[0] for group in flags.group_flags(plan.passthrough))
    if not changed:
        return ""
    return (
        f"The built-in engine runs without {', '.join(changed)}. To apply them, choose a "
        "llama-server as the build."
    )
