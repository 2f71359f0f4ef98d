"""Crashes of the pinned llama-server on cardless cards, explained and then mended.

Each seeded command overflows one card. The server's log goes into `layerdeck explain`, which has
to name the card and what it was allocating, and whose arguments have to load on the same cards.
Exits with 1 on a miss.
"""

import argparse
import json
import random
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from common import hardware, print_row, print_table, write_skeleton
from layerdeck.base.units import MIB
from layerdeck.formats.llamacpp.applying import apply_flags
from layerdeck.formats.llamacpp.parse import parse_flags
from layerdeck.hardware.machine import described, parse_device
from layerdeck.memory.sizer import Sizer
from layerdeck.model.model import Model
from layerdeck.model.shards import open_file
from support.cardless import start

# With fewer experts a skeleton keeps its graph, and loads in seconds.
_SKELETONS = {"gpt-oss-20b": 8, "Qwen3-30B": 16}
_PARTS = ("weights", "cache", "compute")  # in the order in which they are allocated
# What `explain` is given: whether the log was made with -lv 4, and whether the command precedes it.
_FORMS = {
    "detailed log": (True, False),
    "command and plain log": (False, True),
    "command and detailed log": (True, True),
    "plain log": (False, False),
}


class Case(NamedTuple):
    seed: int
    model: Model
    flags: list[str]
    card_mib: list[int]
    device: str  # the card that is too small
    part: str  # what it is too small for
    form: str


def _flags(model: Model, cards: int, part: str, rng: random.Random) -> Iterator[str]:
    yield "-ngl 99 -ts " + ",".join(str(rng.randint(2, 4)) for _ in range(cards))
    # Without a rule several cards pipeline, and a server that can't is rescued by its own retry.
    if rng.random() < 0.5 or (cards > 1 and part == "compute"):
        yield f"-ncmoe {rng.randint(1, model.layer_count // 3)}"
    micro_batch = rng.choice((2048, 4096) if part == "compute" else (512, 512, 1024))
    yield f"-c {rng.choice((16384, 32768, 65536))} -ub {micro_batch} -b {max(micro_batch, 2048)}"
    yield rng.choice(("", "", "-np 1", "-np 2"))
    yield rng.choice(("", "", "-ctk q8_0 -ctv q8_0"))
    yield rng.choice(("", "--fit off"))


def make_case(seed: int, models: list[Model], sizer: Sizer) -> Case:
    rng, part = random.Random(seed), _PARTS[seed % len(_PARTS)]
    model, cards = rng.choice(models), rng.choice((1, 1, 2))
    flags = shlex.split(" ".join(_flags(model, cards, part, rng)))
    names = [f"CUDA{number}" for number in range(cards)]
    machine = described(map(parse_device, ["CPU=1024G", *(f"{name}=512G" for name in names)]))
    usage = sizer.dry_run(apply_flags([parse_flags(flags)], model, machine).plan).usage
    sizes = {name: usage[name].used + rng.randint(64, 2048) * MIB for name in names}
    device = rng.choice(names)
    parts = (usage[device].weights, usage[device].context, usage[device].compute)
    position = _PARTS.index(part)
    sizes[device] = sum(parts[:position]) + round(parts[position] * rng.uniform(0.5, 0.9))
    card_mib = [size // MIB for size in sizes.values()]
    return Case(seed, model, flags, card_mib, device, part, list(_FORMS)[seed % len(_FORMS)])


def _explain(text: str, *options: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "layerdeck", "explain", "-", "--json", *options]
    done = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True)
    told: dict[str, Any] = json.loads(done.stdout)
    return told


def judge(case: Case, programs: Path, library: Path) -> tuple[str, str]:
    """What `explain` changed, and the miss if there is one."""
    is_detailed, has_command = _FORMS[case.form]
    words = ["-m", case.model.path, *case.flags, *(["-lv", "4"] if is_detailed else [])]
    loaded, log = start(words, programs, library, case.card_mib)
    if loaded:
        return "", "the command did not overflow"
    text = f"$ llama-server {shlex.join(words)}\n{log}" if has_command else log
    # A plain log doesn't give the size of the cards, so its user describes them.
    cards = [f"--device=CUDA{number}={mib}MiB" for number, mib in enumerate(case.card_mib)]
    options = [] if is_detailed else cards
    told = _explain(text, *options)
    if is_asked := any("doesn't show the context" in note["text"] for note in told["notes"]):
        told = _explain(text, *options, "--", "-c", case.flags[case.flags.index("-c") + 1])
    ran_out = told["ran_out"] or {}
    remedy = "It asked for the context. " * is_asked + told["notes"][1]["text"]
    if (ran_out.get("device"), ran_out.get("allocating")) != (case.device, case.part):
        return remedy, f"it says {ran_out}"
    if "args" not in told:
        return remedy, "no arguments"
    loaded, log = start([*words[:2], *told["args"]], programs, library, case.card_mib)
    return remedy, "" if loaded and "out of memory" not in log else "the arguments don't load"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of the pinned engine's programs")
    parser.add_argument("library", type=Path, help="what benchmarks/cardless/build.sh made")
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(24)))
    given, misses = parser.parse_args(), 0
    print(f"{hardware()}\n")
    print_table(("Seed", "Model", "Cards, MiB", "Flags", "Overflow", "Given", "Remedy", "Miss"))
    with tempfile.TemporaryDirectory(prefix="layerdeck-explain-") as folder, Sizer() as sizer:
        models = [
            open_file(write_skeleton(sample, Path(folder), experts=experts))
            for sample, experts in _SKELETONS.items()
        ]
        for case in (make_case(seed, models, sizer) for seed in given.seeds):
            remedy, miss = judge(case, given.programs.absolute(), given.library.absolute())
            misses += bool(miss)
            command = (case.model.name, case.card_mib, " ".join(case.flags))
            print_row((case.seed, *command, f"{case.device} {case.part}", case.form, remedy, miss))
    print(f"\n{len(given.seeds) - misses} of {len(given.seeds)} were explained and then loaded.")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
