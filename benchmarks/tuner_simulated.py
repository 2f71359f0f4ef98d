"""The tuner on seeded simulated machines, against its whole grid. Exits with 1 on a miss."""

import itertools
import os
import sys
import tempfile

from common import print_row, print_table
from layerdeck.memory.sizer import Sizer
from layerdeck.workflows.tuning import Tuning, TuningOptions
from support.simulated import CORES, SimulatedBench, poor_start, shortfall, whole_grid

TOLERANCE = 0.05
_MACHINES_A_ROW = 2
_SETUPS = (("gpt-oss-20b", 8), ("Qwen3-30B", 12))


def main() -> int:
    print_table(
        (
            "Model",
            "Cache",
            "Goal",
            "Grid",
            "Most loads",
            "Worst shortfall",
            "Best has a cache",
            "False gains",
        )
    )
    passed, seeds = True, itertools.count()
    with tempfile.TemporaryDirectory() as home, Sizer() as sizer:
        os.environ["LAYERDECK_HOME"] = home
        for (sample, gib), cache in itertools.product(_SETUPS, ("wins", "loses", "either")):
            start = poor_start(sample, gib)
            grid = whole_grid(sizer, start)
            for goal in ("generation", "request"):
                loads, shortfalls, cached, false_gains = [], [], 0, 0
                for seed in itertools.islice(seeds, _MACHINES_A_ROW):
                    bench, options = SimulatedBench(seed, cache), TuningOptions(goal=goal)
                    tuned = Tuning(start, sizer, options, bench=bench, cores=CORES).run()
                    missed, best = shortfall(bench, tuned.best, grid, goal)
                    loads.append(bench.loads)
                    shortfalls.append(missed)
                    cached += bool(best.settings.moe_cache_mib)
                    false_gains += (
                        Tuning(best, sizer, options, bench=bench, cores=CORES).run().best != best
                    )
                counts = (f"{cached} of {_MACHINES_A_ROW}", false_gains)
                print_row(
                    (sample, cache, goal, len(grid), max(loads), f"{max(shortfalls):.1%}", *counts)
                )
                passed &= (
                    max(shortfalls) <= TOLERANCE and max(loads) * 4 <= len(grid) and not false_gains
                )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
