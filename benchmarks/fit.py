"""Fit beside the pinned engine's llama-fit-params. Exits with 1 when a target is missed."""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from accuracy_fitter import fitter_figures
from common import hardware, print_row, print_table, write_skeleton
from layerdeck.base.units import GIB, MIB
from layerdeck.engine.process.children import child_environment
from layerdeck.engine.runners.loopback import LoopbackServers
from layerdeck.fit.goals import fit
from layerdeck.formats.llamacpp.arguments import plan_arguments
from layerdeck.formats.llamacpp.groups import model_group
from layerdeck.formats.llamacpp.parse import parse_flags
from layerdeck.hardware.machine import CPU, Device, Machine, Origin
from layerdeck.memory.sizer import Sizer
from layerdeck.model.model import Model
from layerdeck.model.samples import skeleton, skeleton_names
from layerdeck.model.shards import open_file
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.edits import change_settings, new_plan
from layerdeck.plan.plan import Plan
from layerdeck.plan.resolve import resolve
from layerdeck.plan.settings import Settings
from layerdeck.speed.estimate import traffic

SETTINGS = Settings(context=16384, slots=1, flash_attention="on")
SIZES_MIB = (14000, 7000, 4000)
TIMES_AS_FAST = 3
_PLACEMENT_FLAGS = ("-ngl", "-ts", "-ot", "--n-cpu-moe")


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    rule_length: int
    seconds: float

    @property
    def off_cpu(self) -> float:
        """The bytes of weights that one token reads on devices."""
        return sum(size for name, size in traffic(self.plan).items() if name != CPU)


def rule_length(words: Sequence[str]) -> int:
    flags = (f"{w} {words[n + 1]}" for n, w in enumerate(words) if w in _PLACEMENT_FLAGS)
    return len(" ".join(flags))


def starting_plan(model: Model, endpoints: Sequence[str]) -> Plan:
    """Equal GPUs of unequal size, halved for a model that they would otherwise hold whole."""
    scale = MIB // 2 if model.nbytes < sum(SIZES_MIB) * MIB else MIB
    devices = (
        Device(f"RPC{n}", size * scale, "", Origin.REMOTE, 0, bandwidth=900, endpoint=endpoint)
        for n, (size, endpoint) in enumerate(zip(SIZES_MIB, endpoints, strict=False))
    )
    return new_plan(model, Machine(Device(CPU, 1024 * GIB, bandwidth=80), tuple(devices)), SETTINGS)


def run_fitter(programs: Path, *words: str) -> str:
    command = [str(programs / "llama-fit-params"), *words]
    env = child_environment()
    return subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=300, check=True
    ).stdout


def theirs(start: Plan, programs: Path) -> Outcome:
    """The servers report this computer's memory, so a margin cuts each down to its size."""
    rpc = ("--rpc", ",".join(device.endpoint for device in start.listed))
    free = re.findall(
        r"RPC[0-9]+:.* ([0-9]+) MiB free", run_fitter(programs, *rpc, "--list-devices")
    )
    margins = [int(f) - d.capacity // MIB for f, d in zip(free, start.listed, strict=True)]
    if min(margins) < 0:
        sys.exit(f"This benchmark needs a computer with {max(SIZES_MIB):,} MiB of memory.")
    settings = (
        *("-c", str(SETTINGS.context), "-np", str(SETTINGS.slots)),
        *("-fa", SETTINGS.flash_attention),
    )
    target = ("-fitt", ",".join(map(str, margins)))
    started = time.perf_counter()
    printed = run_fitter(programs, *model_group(start), *rpc, *settings, *target)
    seconds = time.perf_counter() - started
    words = shlex.split(printed)
    spec = parse_flags([*settings, *words]).over(compile_plan(start))
    return Outcome(resolve(spec, start.model, start.machine), rule_length(words), seconds)


def ours(start: Plan, sizer: Sizer) -> Outcome:
    """As in a running app: the worker has seen the model, but none of the plans that Fit tries."""
    sizer.dry_run(change_settings(start, context=SETTINGS.context // 2))
    started = time.perf_counter()
    plan = fit(sizer, start).figures.plan
    seconds = time.perf_counter() - started
    return Outcome(plan, rule_length(plan_arguments(plan).words), seconds)


def fits_by_their_count(plan: Plan, programs: Path) -> bool:
    """The program numbers the servers that it is given, so they are matched by position."""
    rows = fitter_figures(plan, programs).values()
    return all(sum(row) <= d.capacity // MIB for row, d in zip(rows, plan.listed, strict=True))


def report(programs: Path, names: Sequence[str], folder: Path) -> bool:
    both = ("MiB a token off the CPU", "Rule characters", "Seconds")
    print_table(("Skeleton", "Devices (MiB)", "Fits", *(f"{h}, ours / theirs" for h in both)))
    gains: list[tuple[int, float]] = []
    speedups, all_fit = [], True
    with closing(LoopbackServers()) as servers, Sizer(as_fitter=True) as sizer:
        endpoints = servers.serve(len(SIZES_MIB), threads=1)
        for name in names:
            model = open_file(write_skeleton(name, folder))
            for count in range(1, len(endpoints) + 1):
                start = starting_plan(model, endpoints[:count])
                a, b = ours(start, sizer), theirs(start, programs)
                fits = fits_by_their_count(a.plan, programs)
                all_fit &= fits
                gains.append((count, a.off_cpu / b.off_cpu - 1))
                speedups.append(b.seconds / a.seconds)
                print_row(
                    (
                        name,
                        " + ".join(str(device.capacity // MIB) for device in start.listed),
                        "yes" if fits else "**no**",
                        f"{a.off_cpu / MIB:.0f} / {b.off_cpu / MIB:.0f} ({gains[-1][1]:+.1%})",
                        f"{a.rule_length} / {b.rule_length}",
                        f"{a.seconds:.2f} / {b.seconds:.2f} ({speedups[-1]:.1f}×)",
                    )
                )
    worst, several = min(gain for _, gain in gains), mean(g for count, g in gains if count > 1)
    print(f"\nBytes off the CPU: {worst:+.2%} at worst, {several:+.2%} on several devices.")
    print(f"Search: {min(speedups):.1f} to {max(speedups):.1f} times as fast.")
    return all_fit and worst > -1e-9 and several > 0 and min(speedups) >= TIMES_AS_FAST


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the pinned engine's programs, built with RPC")
    parser.add_argument("--skeleton", action="append", help="repeatable; the default is every MoE")
    given = parser.parse_args()
    names = given.skeleton or [n for n in skeleton_names() if skeleton(n).model().active_share < 1]
    print(f"{hardware()}\n")
    with tempfile.TemporaryDirectory() as folder:
        return 0 if report(given.programs, names, Path(folder)) else 1


if __name__ == "__main__":
    sys.exit(main())
