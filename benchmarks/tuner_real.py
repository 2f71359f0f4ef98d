"""The tuner on real runs here, against an exhaustive grid. Exits with 1 on a missed target.

One trial is too noisy to tell 5%, and the best of a grid's trials is mostly the luckiest. So the
grid's best few and the tuner's choice are measured again in turns, and those figures are compared.
"""

import argparse
import itertools
import os
import shlex
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from common import hardware, print_row, print_table
from layerdeck.base.units import MIB
from layerdeck.engine.build import BUILT_IN
from layerdeck.formats.llamacpp.arguments import plan_arguments
from layerdeck.hardware.cores import cores_here
from layerdeck.hardware.machine import Machine, host, with_loopback_devices
from layerdeck.memory.figures import Verdict
from layerdeck.memory.sizer import Sizer
from layerdeck.model.shards import open_file
from layerdeck.plan.edits import change_settings, new_plan, set_cpu_experts
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import Settings
from layerdeck.speed import prompts
from layerdeck.speed.experts.pools import cacheable_bytes
from layerdeck.speed.rates import GOALS
from layerdeck.speed.timing import Workload
from layerdeck.tune.tuner.trials import Bench
from layerdeck.workflows.tuning import Tuning, TuningOptions

TOLERANCE, GOAL = 0.05, "request"
_WORKLOAD = Workload(prompt_tokens=64, tokens=16)
_FINALISTS, _TURNS = 3, 4


def _bench() -> Bench:
    bench = Bench(BUILT_IN, GOALS[GOAL], 0)
    bench.workload = _WORKLOAD
    return bench


def poor_start(model_path: Path, has_rpc: bool) -> Plan:
    model = open_file(model_path)
    machine = with_loopback_devices(Machine(host()), has_rpc, int(model.nbytes * 0.6))
    plan = new_plan(model, machine, Settings(context=1024, micro_batch=8, threads=1))
    if not has_rpc:
        return plan
    plan = set_cpu_experts(plan, model.layer_count)
    return change_settings(plan, moe_cache_mib=cacheable_bytes(plan) // 4 // MIB)


def _placements(start: Plan) -> list[Plan]:
    if not start.devices:
        return [start]
    bare, layers = change_settings(start, moe_cache_mib=0), start.model.layer_count
    larger = change_settings(start, moe_cache_mib=2 * start.settings.moe_cache_mib)
    return [
        change_settings(larger, moe_cache_cpu_share=0.8),
        bare,
        set_cpu_experts(bare, layers * 2 // 3),
        new_plan(start.model, Machine(start.machine.cpu), bare.settings),
    ]


def grid(start: Plan, sizer: Sizer) -> Iterator[Plan]:
    """What a patient person would try. It is not the tuner's own list of candidates."""
    cores = cores_here().physical
    threads = sorted({1, max(cores // 2, 1), cores})
    sizes = (8, 512) if start.devices else (8, 16, 32, 64, 128, 512)
    modes = ("auto", "none") if start.devices else ("auto", "none", "dio")
    for placed, size, mode in itertools.product(_placements(start), sizes, modes):
        plan = change_settings(placed, micro_batch=size, load_mode=mode)
        if sizer.size(plan).verdict is Verdict.FITS:
            for count, for_prompts in itertools.product(threads, repeat=2):
                flag = () if for_prompts == count else ("-tb", str(for_prompts))
                yield replace(change_settings(plan, threads=count), passthrough=flag)


def _seconds(bench: Bench, plan: Plan) -> float:
    speeds = bench.measure(plan, prompts.FOR_SEARCH[:1]).speeds
    return GOALS[GOAL].seconds(speeds) if speeds else float("inf")


def _command(plan: Plan) -> str:
    return shlex.join(plan_arguments(plan).words)


def _shortfall(bench: Bench, chosen: Plan, finalists: list[Plan]) -> tuple[float, Plan]:
    """The share of its time that the best finalist saves on `chosen`, and which one that is."""
    # A plan that met itself would differ by noise alone, so each command runs once in a turn.
    contenders = {_command(plan): plan for plan in (chosen, *finalists)}
    seconds: dict[str, list[float]] = {command: [] for command in contenders}
    for _, (command, plan) in itertools.product(range(_TURNS), contenders.items()):
        seconds[command].append(_seconds(bench, plan))
    for command, turns in seconds.items():
        print(command, [round(turn, 1) for turn in turns], file=sys.stderr)

    def saving(plan: Plan) -> float:
        # The machine's speed drifts between turns, so times are compared within a turn.
        pairs = zip(seconds[_command(plan)], seconds[_command(chosen)], strict=True)
        return statistics.median(1 - theirs / ours for theirs, ours in pairs)

    best = max(finalists, key=saving)
    return saving(best), best


def compare(start: Plan, sizer: Sizer) -> bool:
    options, bench = TuningOptions(minutes=30, goal=GOAL, afresh=True), _bench()
    tuned = Tuning(start, sizer, options, bench=_bench()).run()
    points = list(grid(start, sizer))
    finalists = sorted(points, key=lambda plan: _seconds(bench, plan))[:_FINALISTS]
    missed, best = _shortfall(bench, tuned.best, finalists)
    again = Tuning(best, sizer, options, bench=_bench()).run()
    where = "CPU and RPC" if start.devices else "CPU"
    print_row((where, len(points), tuned.loads, tuned.summary, f"{missed:+.1%}", again.summary))
    return missed <= TOLERANCE and tuned.loads * 4 <= len(points) and again.best == again.baseline


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a small trained MoE")
    parser.add_argument("--only", choices=("cpu", "rpc"))
    arguments = parser.parse_args()
    print(f"{hardware()}\n")
    print_table(
        ("Machine", "Grid", "Loads", "From a poor start", "Behind the best", "From the best")
    )
    with tempfile.TemporaryDirectory() as home, Sizer() as sizer:
        os.environ["LAYERDECK_HOME"] = home
        kinds = [arguments.only] if arguments.only else ["cpu", "rpc"]
        results = [compare(poor_start(arguments.model, kind == "rpc"), sizer) for kind in kinds]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
