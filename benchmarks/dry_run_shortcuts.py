"""What each shortcut of the dry run buys, found by leaving it out. Times are CPU time."""

import argparse
import os
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

from accuracy_fitter import fitter_figures
from common import hardware, print_row, print_table, write_skeleton
from layerdeck.engine.messages import DryRunRequest
from layerdeck.engine.native import shortcuts
from layerdeck.engine.native.dry_run import dry_run
from layerdeck.model.standin import write_standin
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.plan import Plan
from speed_confirm import fitted_plans
from speed_figure import SAMPLES, milliseconds

_ROUNDS = 21
_AS_SHIPPED, _PEER = "With every shortcut", "llama-fit-params"


def _time_dry_run(request: DryRunRequest) -> float:
    started = time.process_time()
    dry_run(request)
    return time.process_time() - started


def _time_fitter(plan: Plan, programs: Path) -> float:
    before = os.times()
    fitter_figures(plan, programs)
    after = os.times()
    user = after.children_user - before.children_user
    return user + after.children_system - before.children_system


def _one_round(plan: Plan, request: DryRunRequest, programs: Path) -> dict[str, float]:
    seconds = {_AS_SHIPPED: _time_dry_run(request)}
    with patch.object(shortcuts, "spell_out_digits", lambda pattern: pattern):
        seconds["Without spelled-out digits"] = _time_dry_run(request)
    with patch.object(shortcuts, "can_assume_support", lambda _: False):
        seconds["Without assumed support"] = _time_dry_run(request)
    seconds["Without the stand-in"] = _time_dry_run(request._replace(path=plan.model.path))
    seconds[_PEER] = _time_fitter(plan, programs)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of the pinned engine's programs")
    programs = parser.parse_args().programs
    medians: dict[str, list[float]] = defaultdict(list)  # one for each model
    with tempfile.TemporaryDirectory(prefix="layerdeck-speed-") as name:
        folder = Path(name)
        os.environ["LAYERDECK_HOME"] = str(folder / "home")
        skeletons = {sample: write_skeleton(sample, folder / "models") for sample in SAMPLES}
        for sample, plan in fitted_plans(skeletons):
            standin = folder / f"{sample}.gguf"
            write_standin(plan.model, standin)
            request = DryRunRequest(str(standin), compile_plan(plan), plan.listed)
            dry_run(request)  # The app's worker is warm too.
            rounds = [_one_round(plan, request, programs) for _ in range(_ROUNDS)]
            for case in rounds[0]:
                medians[case].append(statistics.median(seconds[case] for seconds in rounds))

    means = {case: statistics.geometric_mean(times) for case, times in medians.items()}
    print(f"{hardware()}\n")
    print_table(("Case", *SAMPLES, "Saved by the first case", f"Times as fast as {_PEER}"))
    for case, times in medians.items():
        saved = 1 - means[_AS_SHIPPED] / means[case]
        ratio = means[_PEER] / means[case]
        print_row((case, *map(milliseconds, times), f"{saved:.0%}", f"{ratio:.1f}"))


if __name__ == "__main__":
    main()
