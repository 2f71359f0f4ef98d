"""llama.cpp's --fit, Fit and the tuner, measured side by side on this computer's GPU.

Without a model it generates one that is half as large again as the cards. Its replies are
nonsense, but it moves the same bytes through the same kernels as a trained one.
"""

import argparse
import os
import shlex
import sys
import tempfile
from pathlib import Path

from common import hardware, print_table
from layerdeck.base.errors import LayerdeckError
from layerdeck.base.units import format_size
from layerdeck.engine.builds.find import open_build
from layerdeck.fit.for_build import fit_for_build
from layerdeck.fit.goals import DEFAULT_GOAL
from layerdeck.formats.llamacpp.arguments import plan_arguments
from layerdeck.hardware.machine import Machine
from layerdeck.library.sources import open_model
from layerdeck.memory.sizer import Sizer
from layerdeck.model.generated import Shape, write_generated
from layerdeck.plan.edits import new_plan
from layerdeck.plan.settings import Settings
from layerdeck.speed.probe import Probe
from layerdeck.speed.rates import REQUEST, Speeds
from layerdeck.workflows.tuning import Tuning, TuningOptions

# The dimensions of Qwen3-30B-A3B, whose layers each take about 350 MB.
_SHAPE = Shape("Generated MoE", 48, 2048, 16, 4, 128, 8, 768, 256, 131072, "Q4_K", skew=0.3)
_LAYER_BYTES, _MOST_LAYERS = 350e6, 256


def _generate(machine: Machine, folder: str) -> str:
    cards = sum(device.capacity for device in machine.devices)
    size = min(1.5 * cards, 0.7 * machine.cpu.capacity)
    path = Path(folder, "generated.gguf")
    print(f"Writing a model of {format_size(int(size))}", file=sys.stderr)
    write_generated(path, _SHAPE._replace(layers=min(int(size / _LAYER_BYTES), _MOST_LAYERS)))
    return str(path)


def _row(title: str, speeds: Speeds | None, base: Speeds | None) -> tuple[str, ...]:
    if speeds is None:
        return title, "failed", "", ""
    gain = f"{REQUEST.seconds(base) / REQUEST.seconds(speeds):.2f}×" if base else ""
    return title, f"{speeds.generation:,.1f}", f"{speeds.prompt:,.0f}", gain


def compare(given: argparse.Namespace, folder: str) -> None:
    build = open_build(given.server)
    machine = build.runnable_machine()
    if not machine.devices:
        sys.exit(f"{build.title} drives no GPU. Get a build with `layerdeck builds install`.")
    os.environ["LAYERDECK_HOME"] = folder  # So Fit knows only what it would at a first start.
    model = open_model(given.model or _generate(machine, folder))
    if given.probe:
        print(Probe(build).run().summary, file=sys.stderr)
    with Sizer(build=build) as sizer:
        start = new_plan(model, machine, Settings(context=given.context))
        fitted = fit_for_build(sizer, start, DEFAULT_GOAL)
        if not fitted.accepted:
            sys.exit(fitted.shortfall)
        tuning = Tuning(fitted.figures.plan, sizer, TuningOptions(given.minutes))
        tuning.on_status = lambda text: print(f"{text} ({tuning.progress})", file=sys.stderr)
        tuned = tuning.run()
    cards = ", ".join(device.description for device in machine.devices)
    print(f"{hardware()}, {cards}; {model.name} at a depth of {tuned.depth}\n")
    own_fit = tuned.own_fit.speeds if tuned.own_fit else None
    rows = {"llama.cpp's --fit": own_fit, "Fit": tuned.before, "The tuner": tuned.after}
    cells = (_row(title, speeds, own_fit) for title, speeds in rows.items())
    print_table(("Tokens a second", "Generation", "Prompts", "A request, against --fit"), cells)
    for title, plan in (("Fit", tuned.baseline), ("The tuner", tuned.best)):
        print(f"\n{title}: {shlex.join(plan_arguments(plan, build.dialect).words)}")
    print(tuned.summary)
    for tried in tuned.tried:
        if tried.trial.error:
            print(f"{tried.title}: {tried.trial.error}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="a GGUF file that is larger than the cards")
    parser.add_argument("--server", help="a llama-server, or the name of an installed build")
    parser.add_argument("--context", type=int, default=32768)
    parser.add_argument("--minutes", type=float, default=5, help="for the tuner")
    parser.add_argument("--probe", action="store_true", help="measure the computer before Fit")
    with tempfile.TemporaryDirectory() as folder:
        try:
            compare(parser.parse_args(), folder)
        except LayerdeckError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
