"""Measures plans on a build, and keeps the results."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from layerdeck.base.errors import InputError
from layerdeck.formats.llamacpp.secrets import with_secrets_of
from layerdeck.plan.plan import Plan
from layerdeck.plan.remap import with_machine
from layerdeck.speed import records
from layerdeck.speed.records import Result
from layerdeck.tune.bench.measure import Benchmark
from layerdeck.workflows.running import unapplied


def measure_and_keep(
    benchmark: Benchmark, on_progress: Callable[[float], None], warn: Callable[[str], object]
) -> Iterator[Result]:
    """Each point's result as it comes. One that can't be stored is still given."""
    if left_out := unapplied(benchmark.points[0].plan, benchmark.sizer.build):
        warn(f"{left_out}. The results are those of the plan without.")
    for result in benchmark.run(on_progress):
        try:
            records.keep(result)
        except InputError as error:
            warn(f"A result was not kept. {error}")
        yield result


def plan_of(result: Result, current: Plan) -> tuple[Plan, list[str]]:
    """A measured plan on today's machine, whose free memory is seldom what it was."""
    kept = with_secrets_of(result.plan(current.model), current)
    if set(kept.devices) <= set(current.machine.names):
        return replace(kept, machine=current.machine), []
    return with_machine(kept, current.machine)
