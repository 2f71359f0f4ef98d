"""Measures plans on a build, and keeps the results."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from layerdeck.base.errors import InputError
from layerdeck.engine.build import Build
from layerdeck.formats.llamacpp.flags import Group
from layerdeck.formats.llamacpp.secrets import with_secrets_of
from layerdeck.plan.plan import Plan
from layerdeck.plan.remap import with_machine
from layerdeck.tune.bench import records
from layerdeck.tune.bench.measure import Benchmark, Point, Workload
from layerdeck.tune.bench.records import Result


def prepare_benchmark(
    points: Sequence[Point],
    workload: Workload,
    build: Build,
    agreed: Collection[Group],
    layer_context: Sequence[int],
) -> Benchmark:
    make_runner = partial(build.runner, agreed=agreed)
    return Benchmark(points, workload, make_runner, build.path, layer_context)


def measure_and_keep(
    benchmark: Benchmark, on_progress: Callable[[float], None], warn: Callable[[str], object]
) -> Iterator[Result]:
    """Each point's result as it comes. One that can't be stored is still given."""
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
