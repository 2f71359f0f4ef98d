"""Memory over time, through load and generation."""

from collections.abc import Callable
from typing import NamedTuple

from PySide6.QtGui import QColor

from layerdeck.hardware.buffers import device_of
from layerdeck.memory.live import Sample
from layerdeck.plan.placement import cache_homes
from layerdeck.plan.plan import Plan
from layerdeck_gui.common.chart import Chart, Series
from layerdeck_gui.common.theme import Theme
from layerdeck_gui.state.running import Running, State

_SAMPLES_A_REDRAW = 4


class Reading(NamedTuple):
    name: str
    read: Callable[[Sample], int | None]
    colour: QColor
    style: str
    whole: int  # the bytes that are 100%


class Timeline(Chart):
    def __init__(self, running: Running, theme: Theme, title: str) -> None:
        self._running = running
        super().__init__(theme, title, "seconds")
        self._samples_seen = 0
        running.sampled.connect(self._follow)

    def _follow(self) -> None:
        """A redraw takes time from the engine, so a reply gets fewer of them."""
        self._samples_seen += 1
        if self._running.state is not State.REPLYING or self._samples_seen % _SAMPLES_A_REDRAW == 0:
            self.refresh()

    def readings(self, latest: Sample, plan: Plan) -> list[Reading]:
        raise NotImplementedError

    def draw(self) -> None:
        samples, plan = self._running.history.samples, self._running.plan
        if not samples or plan is None:
            self.show_nothing("Press Run to watch memory through load and generation.")
            return
        series = []
        for name, read, colour, style, whole in self.readings(samples[-1], plan):
            points = [(s.seconds, value) for s in samples if (value := read(s)) is not None]
            if points:
                series.append(
                    Series(
                        name, [x for x, _ in points], [y for _, y in points], colour, style, whole
                    )
                )
        # An automatic range is found while painting, which then has to be done again.
        self.plot.setXRange(samples[0].seconds, max(samples[-1].seconds, 1), padding=0.02)
        self.show_series(series)


def _entry(field: str, key: str) -> Callable[[Sample], int | None]:
    return lambda sample: getattr(sample, field).get(key, 0)


class BuffersTimeline(Timeline):
    def __init__(self, running: Running, theme: Theme) -> None:
        super().__init__(running, theme, "Buffers over time")

    def readings(self, latest: Sample, plan: Plan) -> list[Reading]:
        theme, machine = self.theme, plan.machine
        used, size = latest.cache_tokens
        self.caption.setText(f"KV cache: {used:,} of {size:,} tokens" if size else "")
        owners: list[str] = []
        readings: list[Reading] = []
        for name in latest.buffers:
            owners.append(owner := device_of(name, machine))
            style = ("solid", "dash", "dot")[(owners.count(owner) - 1) % 3]
            colour, whole = theme.device(machine, owner), (machine.find(owner) or machine.cpu).whole
            readings.append(Reading(name, _entry("buffers", name), colour, style, whole))
        cache, ram = (
            sum(machine[name].whole for name in set(cache_homes(plan))) or 1,
            machine.cpu.whole,
        )
        return [
            *readings,
            Reading("KV cache in use", lambda s: s.cache_used, theme["text"], "solid", cache),
            Reading(
                "mapped weights resident", lambda s: s.resident_weights, theme["muted"], "dot", ram
            ),
        ]


class SystemTimeline(Timeline):
    def __init__(self, running: Running, theme: Theme) -> None:
        super().__init__(running, theme, "System")

    def readings(self, latest: Sample, plan: Plan) -> list[Reading]:
        theme, machine = self.theme, plan.machine
        free = [
            Reading(
                f"{d.name} free",
                _entry("device_free", d.name),
                theme.device(machine, d.name),
                "dash",
                d.whole,
            )
            for d in machine.all
            if d.name in latest.device_free
        ]
        ram = machine.cpu.whole
        return [
            *free,
            Reading(
                "process memory", lambda s: s.process_memory or None, theme["text"], "solid", ram
            ),
            Reading("swap", lambda s: s.swap, theme["error"], "dot", ram),
            Reading("read from disk", lambda s: s.disk_read, theme["muted"], "dot", ram),
        ]
