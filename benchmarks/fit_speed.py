"""The time of a whole Fit, beside llama-fit-params on the CUDA back end without a card.

It also loads Fit's plans there, on cards of the planned size. Exits with 1 on a miss.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from common import hardware, print_row, print_table, write_skeleton
from layerdeck.base.units import GIB, MIB
from layerdeck.fit.for_build import fit_for_build
from layerdeck.fit.goals import DEFAULT_GOAL
from layerdeck.formats.llamacpp.groups import model_group
from layerdeck.hardware.machine import CPU, Device, Machine
from layerdeck.memory.sizer import Sizer
from layerdeck.model.shards import open_file
from layerdeck.plan.edits import change_settings
from layerdeck.plan.plan import Plan
from layerdeck.workflows.starting import starting_plan
from support import cardless

_CASES = (("Qwen3-235B", (24, 24)), ("gpt-oss-120b", (24,)), ("Qwen3-30B", (12,)))
_CONTEXTS = (16384, 24576, 32768)  # Each repeat has its own, so that no dry run is remembered.
WHOLE_SECONDS, FIRST_SECONDS = 3, 1


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _start(sample: str, gib: tuple[int, ...], folder: Path) -> Plan:
    cards = (Device(f"CUDA{n}", size * GIB, bandwidth=936, link=24) for n, size in enumerate(gib))
    machine = Machine(Device(CPU, 192 * GIB, bandwidth=89.6), tuple(cards))
    return starting_plan(open_file(write_skeleton(sample, folder)), machine)


def _fit_params(plan: Plan, programs: Path, library: Path) -> None:
    words = ["-dev", ",".join(plan.machine.names), *model_group(plan), "-c", str(plan.context)]
    cards = [device.capacity // MIB for device in plan.machine.devices]
    env = cardless.cardless_environment(library, cards)
    subprocess.run(
        [programs / "llama-fit-params", *words], env=env, capture_output=True, check=True
    )


def _measure(start: Plan, sizer: Sizer, programs: Path, library: Path) -> list[float]:
    """As in the window: the first plan gets its verdict, and then Fit searches."""
    repeats = []
    for context in _CONTEXTS:
        plan = change_settings(start, context=context)
        first = _seconds(partial(sizer.size, plan))
        whole = _seconds(partial(fit_for_build, sizer, plan, DEFAULT_GOAL))
        theirs = _seconds(partial(_fit_params, plan, programs, library))
        repeats.append((first, whole, theirs))
    return [statistics.median(column) for column in zip(*repeats, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the pinned engine's programs")
    parser.add_argument("library", type=Path, help="what cardless/build.sh prints")
    given, passed = parser.parse_args(), True
    print(f"{hardware()}\n")
    print_table(("Model", "Cards, GiB", "First plan", "Whole Fit", "llama-fit-params", "Loads"))
    with tempfile.TemporaryDirectory() as folder, Sizer() as sizer:
        os.environ["LAYERDECK_HOME"] = folder
        for sample, gib in _CASES:
            start = _start(sample, gib, Path(folder))
            first, whole, theirs = _measure(start, sizer, given.programs, given.library)
            plan = fit_for_build(sizer, start, DEFAULT_GOAL).figures.plan
            # Pinning these weights would take more RAM than a small computer has.
            mapped = change_settings(plan, load_mode="mmap")
            loads = cardless.load(mapped, given.programs, given.library, roomy=False).loaded
            ours = (f"{seconds:.2f} s ({seconds / theirs:.2f}×)" for seconds in (first, whole))
            print_row((sample, gib, *ours, f"{theirs:.2f} s", "yes" if loads else "**no**"))
            passed &= loads and first < FIRST_SECONDS and whole < WHOLE_SECONDS
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
