"""Each buffer, planned beside measured."""

from collections.abc import Sequence

import pyqtgraph as pg

from layerdeck.base.units import format_size
from layerdeck.hardware.buffers import PARTS, Buffer
from layerdeck.memory.verdict import sized_by_sentence
from layerdeck_gui.common.chart import PERCENT, Chart
from layerdeck_gui.common.theme import Theme, small_font
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.running import Running


class BuffersChart(Chart):
    def __init__(self, document: Document, running: Running, theme: Theme) -> None:
        self._document, self._running = document, running
        self._logged: tuple[Buffer, ...] = ()
        self.bars: list[tuple[float, str, Buffer]] = []  # height on the axis, kind, figures
        super().__init__(theme, "Buffers", PERCENT, "")
        self.plot.invertY(True)
        document.figures_changed.connect(self.refresh)
        document.model_changed.connect(lambda: self.show_logged(()))
        running.sampled.connect(self._refresh_if_new)
        running.state_changed.connect(self.refresh)

    def show_logged(self, buffers: tuple[Buffer, ...]) -> None:
        """Set a pasted log's buffers beside the plan's."""
        self._logged = buffers
        self.refresh()

    def _refresh_if_new(self) -> None:
        if {buffer for _, kind, buffer in self.bars if kind == "measured"} != {
            *self._running.buffers
        }:
            self.refresh()

    def draw(self) -> None:
        if not self._document.is_open:
            return
        figures, theme = self._document.figures, self.theme
        same_run = (self._running.plan, self._running.build) == (figures.plan, figures.build)
        measured = self._running.buffers if same_run else ()
        sources = {"planned": figures.buffers, "measured": measured, "pasted log": self._logged}
        sources = {kind: buffers for kind, buffers in sources.items() if buffers}
        names = list(dict.fromkeys(b.name for buffers in sources.values() for b in buffers))
        height = 0.8 / max(len(sources), 1)
        self.bars = [
            (names.index(buffer.name) - 0.4 + height * (position + 0.5), kind, buffer)
            for position, (kind, buffers) in enumerate(sources.items())
            for buffer in buffers
        ]
        machine, items, widest = figures.machine, [], 0.0
        for y, kind, buffer in self.bars:
            colour = theme.device(machine, buffer.device)
            device = machine.find(buffer.device or "")
            whole = device.whole if device else max(buffer.total, 1)  # a log may name others
            sizes = [getattr(buffer, part) * 100 / whole for part in PARTS]
            widest = max(widest, sum(sizes))
            items.append(
                pg.BarGraphItem(
                    x0=[0, sizes[0], sizes[0] + sizes[1]],
                    width=sizes,
                    y=[y] * 3,
                    height=height * 0.86,
                    brushes=[theme.part(colour, part) for part in PARTS],
                    pen=pg.mkPen(None if kind == "planned" else theme["text"]),
                )
            )
            text = f"{format_size(buffer.total)} {kind if len(sources) > 1 else ''}"
            label = pg.TextItem(text, theme["muted"], anchor=(0, 0.5))
            label.setFont(small_font())
            label.setPos(sum(sizes), y)
            items.append(label)
        self.show_nothing("" if self.bars else "This file has no tensors.")
        self.show_marks(items)
        self.plot.getAxis("left").setTicks([list(enumerate(names))])
        self.plot.getAxis("left").setWidth(
            max(map(self.fontMetrics().horizontalAdvance, names), default=0) + 12
        )
        room = 1.9 if len(sources) > 1 else 1.4
        self.plot.setRange(
            xRange=(0, widest * room or 100), yRange=(-0.5, len(names) - 0.5), padding=0
        )
        self.show_legend([(part, theme.part(theme["muted"], part), "■") for part in PARTS])
        sized = self._document.sized
        self.caption.setText(sized_by_sentence(sized) if sized else "sizing…")

    def describe(self, x: float, y: float) -> str:
        return "\n".join(
            f"{buffer.name}, {kind}: "
            + ", ".join(f"{part} {getattr(buffer, part):,}" for part in PARTS)
            + " bytes"
            for at, kind, buffer in self.bars
            if round(at) == round(y)
        )

    def rows(self) -> list[Sequence[object]]:
        lines = [(b.name, kind, b.weights, b.context, b.compute) for _, kind, b in self.bars]
        return [("buffer", "figure", *PARTS), *lines]
