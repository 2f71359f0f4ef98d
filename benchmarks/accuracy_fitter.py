"""Virtual RPC devices against the pinned engine's llama-fit-params on real RPC servers."""

import random
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from common import print_row, print_table, random_plan, write_skeleton
from layerdeck.base.errors import EngineError
from layerdeck.base.units import GIB, MIB
from layerdeck.engine.process.children import child_environment
from layerdeck.engine.runners.loopback import LoopbackServers
from layerdeck.formats.llamacpp.arguments import plan_arguments
from layerdeck.formats.llamacpp.groups import model_group
from layerdeck.hardware.machine import Device, Origin, described
from layerdeck.memory.sizer import Sizer
from layerdeck.model.model import Model
from layerdeck.model.shards import open_file
from layerdeck.plan.plan import Plan

WholeMib = dict[str, tuple[int, ...]]  # weights, context and compute, for each RPC device


def rpc_plans(model: Model, endpoints: Sequence[str], count: int) -> Iterator[Plan]:
    """Seeded plans on machines of two and three servers in turn, each using at least one."""
    for seed in range(count):
        rng = random.Random(f"{Path(model.path).name} {seed}")
        machine = described(
            Device(f"RPC{index}", 512 * GIB, origin=Origin.REMOTE, endpoint=endpoint)
            for index, endpoint in enumerate(endpoints[: 2 + seed % 2])
        )
        plan = random_plan(model, machine, rng)
        while not any(plan.shares):
            plan = random_plan(model, machine, rng)
        # llama-fit-params has no --kv-unified, which automatic slots imply.
        yield replace(plan, settings=replace(plan.settings, slots=plan.settings.slots or 4))


def fitter_command(plan: Plan, programs: Path) -> list[str]:
    program = str(programs / "llama-fit-params")
    return [program, *model_group(plan), *plan_arguments(plan).words, "-fitp", "on"]


def fitter_figures(plan: Plan, programs: Path) -> WholeMib:
    done = subprocess.run(
        fitter_command(plan, programs),
        env=child_environment(),
        capture_output=True,
        text=True,
        timeout=300,
    )
    if done.returncode:
        raise EngineError(f"llama-fit-params failed: {done.stderr[-500:]}")
    rows = [line.split() for line in done.stdout.splitlines() if line.startswith("RPC")]
    return {name: tuple(map(int, sizes)) for name, *sizes in rows}


def planned_figures(plan: Plan, sizer: Sizer) -> WholeMib:
    usage = sizer.dry_run(plan).usage
    return {
        name: (usage[name].weights // MIB, usage[name].context // MIB, usage[name].compute // MIB)
        for name in plan.devices
    }


def report(programs: Path, names: Sequence[str], count: int, folder: Path) -> bool:
    print_table(("Skeleton", "Plans", "Equal plans", "RPC devices", "Largest difference (MiB)"))
    passed = True
    with closing(LoopbackServers()) as servers, Sizer(as_fitter=True) as sizer:
        endpoints = servers.serve(3, threads=1)
        for name in names:
            model = open_file(write_skeleton(name, folder, full_tokenizer=False))
            equal = devices = largest = 0
            for plan in rpc_plans(model, endpoints, count):
                ours, theirs = planned_figures(plan, sizer), fitter_figures(plan, programs)
                equal += ours == theirs
                devices += len(ours)
                for device, sizes in ours.items():
                    pairs = zip(sizes, theirs[device], strict=True)
                    largest = max(largest, *(abs(a - b) for a, b in pairs))
                if ours != theirs:
                    command = shlex.join(fitter_command(plan, programs))
                    print(f"{ours} is not {theirs}: {command}", file=sys.stderr, flush=True)
            print_row((name, count, equal, devices, largest))
            passed &= equal == count
    return passed
