"""Measures the figures of tests/memory/golden.toml anew, on the CUDA back end without a card.

It prints those that have changed, and writes them and the engine's version into the file.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import tomlkit

from layerdeck.base.units import MIB
from layerdeck.base.version import PINNED_VERSION
from layerdeck.formats.llamacpp.load_log import LoadLog

ROOT = Path(__file__).resolve().parent.parent
if str(ROOT / "tests") not in sys.path:
    sys.path.append(str(ROOT / "tests"))

from support import cardless, golden  # noqa: E402


def by_the_fitter(case: golden.Case, programs: Path, library: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        figures = cardless.fitter_figures(golden.plan_of(case, Path(folder)), programs, library)
    if not figures:
        sys.exit(f"llama-fit-params refuses {case}.")
    return {"cards": [compute for _weights, _context, compute in figures.values()]}


def by_the_server(case: golden.Case, programs: Path, library: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        plan = golden.plan_of(case, Path(folder), runnable=True)
        real = cardless.load(plan, programs, library, ask=case.after_a_request)
    if not real.loaded:
        sys.exit(f"{real.log[-2000:]}\nllama-server doesn't load {case}.")
    figures: dict[str, Any] = {"cards": [round(size / MIB, 2) for size in real.held.values()]}
    log = LoadLog()
    for line in real.log.splitlines():
        log.feed(line)
    if host := golden.companions_on_host(log.owned_buffers(plan.machine)):
        figures["host"] = round(host, 2)
    return figures


def regenerate(path: Path, programs: Path, library: Path) -> None:
    document: Any = tomlkit.parse(path.read_text("utf-8"))
    for program, measure in (("fitter", by_the_fitter), ("server", by_the_server)):
        for table in document[program]:
            case = golden.Case(**table.unwrap())
            for name, figure in measure(case, programs, library).items():
                if figure != getattr(case, name):
                    print(f"{case}: {name} {getattr(case, name)} -> {figure}", flush=True)
                    table[name] = figure
    document["engine"] = PINNED_VERSION
    path.write_text(tomlkit.dumps(document), "utf-8")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    engine = distribution("llama-cpp-python")
    if engine.version != PINNED_VERSION:
        sys.exit(f"The installed engine is {engine.version}; run packaging/launch.py first.")
    library = os.environ.get("LAYERDECK_TEST_CUDA")
    if not library:
        built = subprocess.run(ROOT / "benchmarks/cardless/build.sh", stdout=subprocess.PIPE)
        if built.returncode:
            sys.exit("The CUDA back end didn't build.")
        library = os.fsdecode(built.stdout.strip())
    programs = Path(str(engine.locate_file("llama_cpp/lib")))
    regenerate(golden.PATH, programs, Path(library).absolute())


if __name__ == "__main__":
    main()
