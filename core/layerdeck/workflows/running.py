"""Whether a plan can run on a build, and the machines on which it could."""

from typing import NamedTuple

from layerdeck.engine.build import Build
from layerdeck.engine.runners.base import run_obstacle
from layerdeck.hardware.machine import Machine, with_loopback_devices
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.plan import Plan


class Readiness(NamedTuple):
    obstacle: str | None
    here: Machine  # this computer, with the devices that the build can drive


def needs_no_devices(plan: Plan) -> bool:
    """Whether any build can run the plan, so that none has to be asked."""
    return run_obstacle(plan, offered=()) is None


def readiness(plan: Plan, build: Build) -> Readiness:
    """This is slow where the build has to be asked for its devices."""
    if plan.model.files and not needs_no_devices(plan):
        here = build.runnable_machine(dict(compile_plan(plan).env))
    else:
        here = Machine(plan.machine.cpu)
    return Readiness(run_obstacle(plan, here.names), here)


def loopback_twin(plan: Plan, here: Machine) -> Machine:
    """A machine with a real loopback device in place of each of the plan's."""
    bare = Machine(here.cpu, name="Loopback")
    return with_loopback_devices(bare, len(plan.devices), here.cpu.capacity)
