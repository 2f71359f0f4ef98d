"""Virtual CUDA devices against llama-fit-params on the real back end, for every architecture.

Each mixture of experts must agree within 2 MiB on two cards. Each dense model must get figures
or a refusal. The exit status is 1 otherwise.
"""

import argparse
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from accuracy_fitter import planned_figures
from common import print_row, print_table
from layerdeck.base.errors import EngineError, InputError, RefusedError
from layerdeck.base.units import GIB
from layerdeck.formats.llamacpp.parse import parse_flags
from layerdeck.hardware.machine import Device, described
from layerdeck.memory.sizer import Sizer
from layerdeck.model.shards import open_file
from layerdeck.plan.plan import Plan
from layerdeck.plan.resolve import resolve
from layerdeck.plan.spec import LoadSpec
from support.cardless import fitter_figures

_CARDS = described((Device("CUDA0", 24 * GIB), Device("CUDA1", 12 * GIB)))
# llama-fit-params has no --kv-unified, which automatic slots imply.
_FLAGS = ["-c", "4096", "-np", "1", "-ts", "1,1"]
_TOLERANCE_MIB = 2


@dataclass(frozen=True)
class Outcome:
    kind: str
    detail: str = ""


def compare(plan: Plan, programs: Path, library: Path, sizer: Sizer) -> Outcome:
    theirs = fitter_figures(plan, programs, library)
    try:
        ours = planned_figures(plan, sizer)
    except (RefusedError, InputError) as refusal:
        return Outcome("wrongly refused" if theirs else "refused by both", str(refusal))
    except EngineError as error:
        return Outcome("failed", str(error))
    if not theirs:
        return Outcome("wrongly accepted")
    gaps = [abs(a - b) for card in ours for a, b in zip(ours[card], theirs[card], strict=True)]
    if max(gaps) > _TOLERANCE_MIB:
        return Outcome("differs", f"ours {ours}, theirs {theirs}")
    return Outcome("agrees")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a folder of NAME-moe.gguf and NAME-dense.gguf")
    parser.add_argument("programs", type=Path, help="the folder of the pinned engine's programs")
    parser.add_argument("library", type=Path, help="the cardless libggml-cuda.so")
    parser.add_argument("--only", default="*", help="a pattern for the models' names")
    options = parser.parse_args()
    passing = {"moe": {"agrees"}, "dense": {"agrees", "differs", "refused by both"}}
    totals: Counter[tuple[str, str]] = Counter()
    print_table(("Model", "Outcome", "Detail (weights, context and compute in MiB)"))
    with Sizer(as_fitter=True) as sizer:
        for path in sorted(options.models.glob(f"{options.only}.gguf")):
            plan = resolve(parse_flags(_FLAGS).over(LoadSpec()), open_file(path), _CARDS)
            outcome = compare(plan, options.programs, options.library, sizer)
            totals["moe" if path.stem.endswith("-moe") else "dense", outcome.kind] += 1
            if outcome.kind != "agrees":
                print_row((path.stem, outcome.kind, outcome.detail))
    print()
    print_table(("Models", "Outcome", "Count"), ((*key, n) for key, n in sorted(totals.items())))
    passed = bool(totals) and all(kind in passing[family] for family, kind in totals)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
