"""Confirmed figures for a fitted plan that the worker hasn't seen, against llama-fit-params."""

import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from accuracy_fitter import fitter_figures
from layerdeck.base.units import GIB
from layerdeck.engine.runners.loopback import LoopbackServers
from layerdeck.fit.goals import fit
from layerdeck.hardware.machine import Device, Origin, described, parse_device
from layerdeck.memory.sizer import Sizer
from layerdeck.model.shards import open_file
from layerdeck.plan.edits import new_plan
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import Settings
from speed_figure import Figure, Inputs, milliseconds

_ROUNDS = 5
_SETTINGS = Settings(context=16384, slots=1)


def _after_an_edit(plan: Plan) -> float:
    """A new worker sizes the plan as it was before the edit, and then, timed, the plan itself."""
    with Sizer() as sizer:
        before = replace(plan, cpu_experts=0, pins=())
        sizer.dry_run(before if before != plan else replace(plan, cpu_experts=1))
        started = time.perf_counter()
        sizer.dry_run(plan)
        return time.perf_counter() - started


def _fitter(plan: Plan, inputs: Inputs) -> float:
    started = time.perf_counter()
    fitter_figures(plan, inputs.programs)
    return time.perf_counter() - started


def fitted_plans(skeletons: Mapping[str, Path]) -> Iterator[tuple[str, Plan]]:
    """Each model's plan for one 24 GiB card, whose server runs until the last plan is done with."""
    with closing(LoopbackServers()) as servers:
        # The one kind of card that llama-fit-params can be given on a machine without any.
        (endpoint,) = servers.serve(1, threads=1)
        card = Device("RPC0", 24 * GIB, origin=Origin.REMOTE, endpoint=endpoint)
        machine = described([parse_device("CPU=1024GiB"), card])
        for name, path in skeletons.items():
            with Sizer() as sizer:
                plan = fit(sizer, new_plan(open_file(path), machine, _SETTINGS)).figures.plan
            yield name, plan


def figures(inputs: Inputs) -> Iterator[Figure]:
    ratios = []
    for name, plan in fitted_plans(inputs.skeletons):
        rounds = [(_after_an_edit(plan), _fitter(plan, inputs)) for _ in range(_ROUNDS)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        ratios.append(theirs / ours)
        yield Figure(
            f"Confirm a fitted plan, {name}",
            milliseconds(ours),
            f"llama-fit-params {milliseconds(theirs)}",
            f"{ratios[-1]:.1f} times as fast",
            "4 times",
            ratios[-1] >= 4,
        )
    mean = statistics.geometric_mean(ratios)
    yield Figure("Confirm, geometric mean", "", "", f"{mean:.1f} times", "10 times", mean >= 10)
