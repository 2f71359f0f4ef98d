"""Ten times the usual input against the usual one: tensors in the window, and chart samples."""

import statistics
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from layerdeck.memory.live import Sample, SampleHistory
from layerdeck.model.samples import skeleton
from layerdeck.model.shards import open_file
from layerdeck.model.writer import encode_value, write_sparse
from layerdeck.plan.edits import new_plan
from speed_desk import Desk, until_painted
from speed_figure import KIMI, Figure, Inputs, megabytes, milliseconds, with_cards
from speed_frames import slider_steps

_SAMPLES_A_DAY = 2 * 24 * 3600
Costs = dict[str, float]


def _write_deeper(path: Path, times: int) -> Path:
    """Kimi-K2 with its layers repeated."""
    sample = skeleton(KIMI)
    model, tensors = sample.model(), sample.tensors()
    encoded, depth = dict(model.encoded), model.layer_count
    encoded[f"{model.architecture}.block_count"] = encode_value("u32", depth * times)
    tensors += [
        t.info._replace(name=t.name.replace(f"blk.{layer}.", f"blk.{layer + depth * repeat}."))
        for repeat in range(1, times)
        for layer, held in enumerate(model.layers)
        for t in held
    ]
    write_sparse(path, encoded, tensors)
    return path


def _peak(action: Callable[[], object]) -> int:
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _model_costs(desk: Desk, path: Path) -> Costs:
    def show() -> None:
        desk.document.open(new_plan(open_file(path), with_cards(1)))

    def timed() -> float:
        seconds = until_painted(show)
        desk.settle()
        return seconds

    opening = min(timed() for _ in range(3))
    plan = desk.document.plan
    memory = _peak(show)
    desk.settle()
    step = statistics.median(slider_steps(desk, plan.model.layer_count // 15))
    return {"open and show": opening, "memory to open and show": memory, "slider step": step}


def _sample_costs(desk: Desk, count: int) -> Costs:
    running = desk.window.state.running
    sample = Sample(0, {"CPU": 1 << 30, "CUDA0": 1 << 33}, 0, (0, 4096), 0, {"CPU": 1}, 1, 0, 0)

    def fill() -> None:
        running.history = SampleHistory()
        for n in range(count):
            running.history.add(replace(sample, seconds=n / 2, cache_used=n << 10))

    memory = _peak(fill)
    running.plan = desk.document.plan
    desk.space.show_tab("Live")
    redraw = statistics.median(until_painted(running.sampled.emit) for _ in range(9))
    return {"redraw the charts": redraw, "memory": memory}


def _compare(subject: str, growth: float, usual: Costs, large: Costs) -> Iterator[Figure]:
    for name, cost in large.items():
        words, ratio = megabytes if "memory" in name else milliseconds, cost / usual[name]
        yield Figure(
            f"{subject}: {name}",
            words(cost),
            f"a tenth of it {words(usual[name])}",
            f"{ratio:.1f} times the cost",
            f"at most {growth:.0f} times",
            ratio <= growth,
        )


def figures(inputs: Inputs) -> Iterator[Figure]:
    with closing(Desk(1)) as desk:
        paths = (_write_deeper(inputs.folder / f"deep-{n}.gguf", n) for n in (1, 10))
        usual, large = (_model_costs(desk, path) for path in paths)
        yield from _compare(f"{len(desk.document.plan.model.tensors):,} tensors", 10, usual, large)
        usual, large = (_sample_costs(desk, _SAMPLES_A_DAY // n) for n in (10, 1))
        yield from _compare("A day of samples", 10, usual, large)
