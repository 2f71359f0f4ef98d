"""Fits the speed estimate's constants to posted runs, and checks it on machines left out.

Exits with 1 if a target is missed, or if the product's constants are not the fitted ones.
"""

import itertools
import statistics
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from accuracy_logs import PostedLog, posted_plan
from common import print_table
from layerdeck.hardware.machine import Machine
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.edits import change_settings, new_plan
from layerdeck.plan.plan import Plan
from layerdeck.speed.costs import FITTED, Costs
from layerdeck.speed.estimate import breakdown
from layerdeck.speed.prompt import prompt_seconds

SPREAD, MEDIAN_ERROR, INSIDE = 1.3, 0.10, 0.8
_UNSTATED_DEPTH = 512
_CONTEXT = 36864
# Where each constant is looked for. Nothing is faster than its memory, or crosses a bus at once.
_LOWEST, _HIGHEST = np.array((1, 1, 10e-6, 0, 10e-6)), np.array((3, 2, 200e-6, 400e-6, 200e-6))
_STEPS, _ROUNDS, _NARROWING = 7, 12, 0.6


@dataclass(frozen=True)
class Run:
    machine: str
    group: str
    plan: Plan
    layer_context: tuple[int, ...]
    depth: int
    generation: float
    prompt: float | None

    def seconds(self, costs: Costs) -> float:
        return breakdown(self.plan, self.layer_context, depth=self.depth, costs=costs).time.total

    def terms(self) -> list[float]:
        """What each constant is multiplied by. The time is linear in them, so one step tells."""
        doubled = (FITTED._replace(**{name: 2 * value}) for name, value in FITTED._asdict().items())
        base = self.seconds(FITTED)
        return [
            (self.seconds(costs) - base) / unit for costs, unit in zip(doubled, FITTED, strict=True)
        ]


def _run(machine: dict[str, Any], run: dict[str, Any], path: Path, sizer: Sizer) -> Run:
    flags = f"-ngl 999 {run['flags']}"
    log = PostedLog(
        path.name, "", "", run["skeleton"], run["devices"], flags, {}, run.get("retype", {})
    )
    plan = posted_plan(log, path.parent)
    described = plan.machine.with_device(replace(plan.machine.cpu, bandwidth=run["ram"]))
    for device in described.devices:
        shares = run["group"] == "unified"
        described = described.with_device(
            replace(device, bandwidth=machine["bandwidth"], integrated=shares)
        )
    plan = change_settings(
        replace(plan, machine=described), context=_CONTEXT, micro_batch=plan.settings.micro_batch
    )
    depth = run.get("depth", _UNSTATED_DEPTH)
    on_the_cpu = new_plan(plan.model, Machine(described.cpu), replace(plan.settings, repack=False))
    context = sizer.dry_run(on_the_cpu).layer_context
    return Run(
        machine["name"], run["group"], plan, context, depth, run["generation"], run.get("prompt")
    )


def posted_runs(folder: Path) -> list[Run]:
    text = Path(__file__).with_name("posted_speeds.toml").read_text(encoding="utf-8")
    pairs = [
        (machine, run) for machine in tomllib.loads(text)["machine"] for run in machine["runs"]
    ]
    with Sizer() as sizer:
        return [_run(*pair, folder / str(number), sizer) for number, pair in enumerate(pairs)]


def fit_costs(runs: Sequence[Run]) -> Costs:
    """The least absolute error in the logarithm, with the same weight for each machine."""
    machines = [run.machine for run in runs]
    weights = np.array([1 / machines.count(machine) for machine in machines])
    relative = np.array([[term * run.generation for term in run.terms()] for run in runs])
    best, reach = (_LOWEST + _HIGHEST) / 2, (_HIGHEST - _LOWEST) / 2
    offsets = np.array(list(itertools.product(np.linspace(-1, 1, _STEPS), repeat=len(best))))
    for _ in range(_ROUNDS):
        grid = np.clip(best + offsets * reach, _LOWEST, _HIGHEST)
        best = grid[(np.abs(np.log(grid @ relative.T)) @ weights).argmin()]
        reach *= _NARROWING
    return Costs(*(float(f"{value:.3g}") for value in best))


def _row(title: str, ratios: Sequence[float]) -> tuple[object, ...]:
    """Each ratio is the predicted speed over the posted one."""
    median = statistics.median(abs(ratio - 1) for ratio in ratios)
    inside = sum(1 / SPREAD <= ratio <= SPREAD for ratio in ratios) / len(ratios)
    return (
        title,
        len(ratios),
        f"{median:.1%}",
        f"{statistics.median(ratios) - 1:+.1%}",
        f"{inside:.0%}",
    )


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        runs = posted_runs(Path(folder))
    without = {
        machine: fit_costs([run for run in runs if run.machine != machine])
        for machine in dict.fromkeys(run.machine for run in runs)
    }
    generation: dict[str, list[float]] = {}
    prompts: dict[str, list[float]] = {}
    for run in runs:
        ratio = 1 / run.seconds(without[run.machine]) / run.generation
        generation.setdefault(run.group, []).append(ratio)
        if run.prompt:
            ratio = 1 / prompt_seconds(run.plan, run.layer_context, run.depth) / run.prompt
            prompts.setdefault(run.group, []).append(ratio)
    rows = [_row(f"Generation, {group}", ratios) for group, ratios in generation.items()]
    rows += [_row(f"Prompts, {group}", ratios) for group, ratios in prompts.items()]
    print_table(("Runs", "Points", "Median error", "Median bias", f"Within {SPREAD}×"), rows)
    fitted = fit_costs(runs)
    print(f"\nFitted to all: {fitted}")
    desktop = generation["desktop"]
    is_close = statistics.median(abs(ratio - 1) for ratio in desktop) <= MEDIAN_ERROR
    is_inside = sum(1 / SPREAD <= ratio <= SPREAD for ratio in desktop) >= INSIDE * len(desktop)
    return 0 if is_close and is_inside and fitted == FITTED else 1


if __name__ == "__main__":
    sys.exit(main())
