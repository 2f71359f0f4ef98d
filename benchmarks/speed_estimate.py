"""The speed estimate against sweeps posted from real hardware. Exits with 1 on a missed target."""

import sys
import tempfile
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from accuracy_logs import PostedLog, posted_plan
from common import print_row, print_table
from layerdeck.hardware.catalogue import entries
from layerdeck.hardware.machine import Machine
from layerdeck.speed.estimate import Calibration, TokenTime, calibrate, token_time

TOLERANCE = 0.15
Point = tuple[int, float]  # expert layers on the CPU, tokens a second


@dataclass(frozen=True)
class Sweep:
    name: str
    source: str
    skeleton: str
    card: str
    host: float
    points: list[Point]
    retype: dict[str, str] = field(default_factory=dict)


def posted_sweeps() -> list[Sweep]:
    text = Path(__file__).with_name("posted_sweeps.toml").read_text(encoding="utf-8")
    return [Sweep(**entry) for entry in tomllib.loads(text)["sweep"]]


def predicted_times(sweep: Sweep, folder: Path) -> dict[int, TokenTime]:
    log = PostedLog("sweep", sweep.source, "", sweep.skeleton, ["CUDA0"], "", {}, sweep.retype)
    plan = posted_plan(log, folder)
    card = next(entry for entry in entries() if entry.title == sweep.card)
    host = Machine(replace(plan.machine.cpu, bandwidth=sweep.host))
    plan = replace(plan, machine=host.with_device(card.device(host)))
    return {layers: token_time(replace(plan, cpu_experts=layers)) for layers, _ in sweep.points}


def worst_error(points: Sequence[Point], predict: Callable[[int], float]) -> float:
    return max((predict(layers) / speed - 1 for layers, speed in points), key=abs)


def errors(sweep: Sweep, folder: Path) -> tuple[float, ...]:
    """The worst of each method. All but the last know the first and the last point."""
    times = predicted_times(sweep, folder)
    (n0, first), *rest, (n1, last) = sweep.points
    calibration = calibrate([(times[n0], first), (times[n1], last)])

    def line(layers: int, start: float, end: float) -> float:
        return start + (end - start) * (layers - n0) / (n1 - n0)

    return (
        worst_error(rest, lambda n: calibration.speed(times[n]).likely),
        worst_error(rest, lambda n: line(n, first, last)),
        worst_error(rest, lambda n: 1 / line(n, 1 / first, 1 / last)),
        worst_error(sweep.points, lambda n: Calibration().speed(times[n]).likely),
    )


def main() -> int:
    methods = ("Calibrated", "Interpolated speed", "Interpolated time", "Uncalibrated")
    print_table(("Sweep", "Points predicted", *methods))
    passed = True
    for sweep in posted_sweeps():
        with tempfile.TemporaryDirectory() as folder:
            found = errors(sweep, Path(folder))
        print_row((sweep.name, len(sweep.points) - 2, *(f"{error:+.1%}" for error in found)))
        passed &= abs(found[0]) <= TOLERANCE
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
