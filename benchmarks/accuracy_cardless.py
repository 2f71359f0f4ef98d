"""Whole plans against the pinned llama-server on the real CUDA back end, without a card.

Each plan gets cards that are 16 MiB larger than we say it needs, and has to load on them.
Exits with 1 on a miss.
"""

import argparse
import random
import shlex
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from common import hardware, print_row, print_table, write_skeleton
from layerdeck.base.units import MIB, round_up
from layerdeck.formats.llamacpp.applying import apply_flags
from layerdeck.formats.llamacpp.parse import parse_flags
from layerdeck.hardware.machine import described, parse_device
from layerdeck.memory.figures import Figures, Verdict
from layerdeck.memory.sizer import Sizer
from layerdeck.model.model import Model
from layerdeck.model.shards import open_file
from layerdeck.plan.plan import Plan
from support.cardless import load
from support.companions import write_lora
from support.drafts import write_dflash, write_eagle3

_SLACK = 16 * MIB
_SHARE_OVER = 0.02
# With fewer experts a skeleton keeps its graph, and loads in seconds.
_SKELETONS = {"gpt-oss-20b": 8, "Qwen3-30B": 16, "Qwen3.5": 16, "GLM-4.5-Air": 8, "Llama-3.2": 0}
_KINDS = (
    "bare",
    "draft",
    "MTP",
    "DFlash",
    "EAGLE3",
    "projector",
    "expert cache",
    "tensor mode",
    "LoRA",
    "refusal",
)
_GROW_AT_FIRST_REQUEST = ("DFlash", "EAGLE3")
_REFUSED = (
    "-fa off -ctv q8_0",
    "-sm row",
    "-sm tensor -fa off",
    "--mmproj absent.gguf",
    "-md absent.gguf",
    "-cmoe --moe-cache-mib 1",
)


@dataclass(frozen=True)
class Inputs:
    programs: Path
    library: Path
    models: dict[str, Model]
    projector: Path
    folder: Path


class Case(NamedTuple):
    seed: int
    kind: str
    flags: str
    plan: Plan


class Outcome(NamedTuple):
    differences: list[int]  # ours less the real one, on each card
    miss: str


def _placement(model: Model, cards: int, rng: random.Random) -> Iterator[str]:
    if cards > 1 and rng.random() < 0.7:
        yield "-ts " + ",".join(str(rng.randint(1, 4)) for _ in range(cards))
    if rng.random() < 0.2:
        yield f"-ngl {rng.randint(model.layer_count // 2, model.layer_count)}"
    if model.is_moe and rng.random() < 0.7:
        yield f"-ncmoe {rng.randint(1, model.layer_count)}"


def _settings(rng: random.Random) -> Iterator[str]:
    micro_batch = rng.choice((256, 512, 512, 2048, 4096, 8192))
    yield f"-c {rng.choice((8192, 16384, 65536))} -ub {micro_batch} -b {max(micro_batch, 2048)}"
    yield rng.choice(("", "", "-np 1", "-np 2"))
    yield rng.choice(("", "", "", "-ctk q8_0 -ctv q8_0", "-ctk q8_0 -ctv q4_0"))


def _of_its_kind(kind: str, inputs: Inputs, rng: random.Random) -> tuple[Model, str]:
    """A model that the kind can be tried on, and the flags that make the kind."""
    models = inputs.models
    moe = models[rng.choice([name for name, experts in _SKELETONS.items() if experts])]
    if kind == "draft":
        model = models[rng.choice(("Llama-3.2", "Qwen3-30B"))]
        placed = rng.choice(("", "-ngld 8", "-devd CUDA0", "-ctkd q8_0 -ctvd q8_0"))
        return model, f"-md {shlex.quote(model.path)} {placed}"
    if kind == "MTP":
        return models["GLM-4.5-Air"], f"--spec-type draft-mtp --draft-max {rng.randint(1, 6)}"
    if kind == "DFlash":
        return models["Qwen3.5"], f"-md {write_dflash('Qwen3.5', inputs.folder, True)}"
    if kind == "EAGLE3":
        return models["Qwen3-30B"], f"-md {write_eagle3('Qwen3-30B', inputs.folder, True)}"
    if kind == "projector":
        placed = rng.choice(("", "", "--no-mmproj-offload"))
        return models["vision"], f"--mmproj {shlex.quote(str(inputs.projector))} {placed}"
    if kind == "expert cache":
        return moe, f"-ncmoe {moe.layer_count} --moe-cache-mib {rng.choice((1024, 1536))}"
    if kind == "LoRA":
        adapter = write_lora(inputs.folder / f"{moe.name}.lora", moe, r"attn_(q|v|output)\.weight")
        return moe, f"--lora {shlex.quote(str(adapter))}"
    return moe, {"bare": "", "tensor mode": "-sm tensor", "refusal": rng.choice(_REFUSED)}[kind]


def make_case(seed: int, inputs: Inputs) -> Case:
    rng, kind = random.Random(seed), _KINDS[seed % len(_KINDS)]
    cards = rng.randint(2 if kind == "tensor mode" else 1, 3)
    model, own = _of_its_kind(kind, inputs, rng)
    flags = " ".join(filter(None, (*_placement(model, cards, rng), *_settings(rng), own)))
    devices = ["CPU=1024G", *(f"CUDA{number}=512G" for number in range(cards))]
    machine = described(map(parse_device, devices))
    return Case(
        seed, kind, flags, apply_flags([parse_flags(shlex.split(flags))], model, machine).plan
    )


def _on_tight_cards(figures: Figures) -> Plan:
    machine = figures.plan.machine
    for card in machine.devices:
        capacity = round_up(figures.usage[card.name].used, MIB) + _SLACK
        machine = machine.with_device(replace(card, capacity=capacity, headroom=0))
    return replace(figures.plan, machine=machine)


def judge(figures: Figures, inputs: Inputs, ask: bool) -> Outcome:
    start = partial(load, programs=inputs.programs, library=inputs.library)
    if figures.verdict is Verdict.REFUSED:
        loaded = start(figures.plan).loaded
        return Outcome([], f"it loads, but we said: {figures.problem}" if loaded else "")
    if figures.verdict is not Verdict.FITS:
        return Outcome([], f"{figures.verdict.value}: {figures.problem} {figures.unsized}")
    real, miss = start(_on_tight_cards(figures), roomy=False, ask=ask), ""
    # A server that runs short tries again without pipelining, which is another plan than ours.
    if not real.loaded or "out of memory" in real.log:
        real = start(figures.plan, ask=ask)
        miss = "it doesn't load on cards of that size"
    if not real.loaded:
        return Outcome([], "the engine refuses it")
    differences = []
    for name, held in real.held.items():
        differences.append(figures.usage[name].used - figures.usage[name].allowance - held)
        if not -_SLACK <= differences[-1] <= held * _SHARE_OVER + _SLACK:
            miss = f"{name} is out of bounds"
    return Outcome(differences, miss)


def _summarise(cases: list[Case], outcomes: list[Outcome]) -> None:
    print()
    print_table(("Kind", "Plans", "Refused", "Ours less real, MiB", "Misses"))
    for kind in _KINDS:
        own = [o for case, o in zip(cases, outcomes, strict=True) if case.kind == kind]
        sizes = [difference / MIB for outcome in own for difference in outcome.differences]
        span = f"{min(sizes):+.1f} to {max(sizes):+.1f}" if sizes else ""
        refused = sum(1 for outcome in own if not outcome.differences and not outcome.miss)
        print_row((kind, len(own), refused, span, sum(1 for outcome in own if outcome.miss)))


def report(inputs: Inputs, seeds: list[int], jobs: int) -> bool:
    cases, outcomes = [make_case(seed, inputs) for seed in seeds], []
    print(f"{hardware()}\n")
    print_table(("Seed", "Model", "Cards", "Flags", "Ours less real, MiB", "Miss"))
    with Sizer() as sizer, ThreadPoolExecutor(jobs) as pool:

        def outcome_of(case: Case) -> Outcome:
            return judge(sizer.size(case.plan), inputs, case.kind in _GROW_AT_FIRST_REQUEST)

        judged = pool.map(outcome_of, cases)
        for case, outcome in zip(cases, judged, strict=True):
            outcomes.append(outcome)
            sizes = ", ".join(f"{size / MIB:+.1f}" for size in outcome.differences) or "refused"
            cards = len(case.plan.machine.devices)
            print_row((case.seed, case.plan.model.name, cards, case.flags, sizes, outcome.miss))
    _summarise(cases, outcomes)
    return not any(outcome.miss for outcome in outcomes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of the pinned engine's programs")
    parser.add_argument("library", type=Path, help="what benchmarks/cardless/build.sh made")
    parser.add_argument("vision_model", type=Path, help="a small vision model")
    parser.add_argument("projector", type=Path, help="its projector")
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(70)))
    parser.add_argument("--jobs", type=int, default=2, help="servers at a time")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="layerdeck-cardless-") as name:
        folder = Path(name)
        models = {
            sample: open_file(write_skeleton(sample, folder, experts=experts))
            for sample, experts in _SKELETONS.items()
        }
        models["vision"] = open_file(given.vision_model)
        paths = (given.programs.absolute(), given.library.absolute())
        inputs = Inputs(*paths, models, given.projector.absolute(), folder)
        return 0 if report(inputs, given.seeds, given.jobs) else 1


if __name__ == "__main__":
    sys.exit(main())
