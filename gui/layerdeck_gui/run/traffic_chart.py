"""The speed of each reply, from the chat and from other programs."""

from layerdeck.base.units import plural
from layerdeck.engine.runners.traffic import Served
from layerdeck_gui.common.chart import Chart, Series
from layerdeck_gui.common.theme import Theme
from layerdeck_gui.state.running import Running


class TrafficChart(Chart):
    def __init__(self, running: Running, theme: Theme) -> None:
        self._running = running
        self._drawn: list[Served] = []
        super().__init__(theme, "Replies", "seconds", "tokens/s")
        running.sampled.connect(self._refresh_if_new)

    def _refresh_if_new(self) -> None:
        if self._running.traffic.served != self._drawn:
            self.refresh()

    def draw(self) -> None:
        traffic = self._running.traffic
        self._drawn = traffic.served
        if not self._drawn:
            self.show_nothing("Each reply's speed appears here, whichever program asked for it.")
            return
        series = []
        for name, is_own, colour in (("chat", True, "accent"), ("other programs", False, "good")):
            points = [served for served in self._drawn if served.is_own is is_own]
            xs, ys = [point.seconds for point in points], [point.speed for point in points]
            series.append(Series(name, xs, ys, self.theme[colour], "points" if is_own else "marks"))
        self.show_series(series)
        self.plot.setXRange(0, self._drawn[-1].seconds * 1.05, padding=0.02)
        self.caption.setText(f"{plural(traffic.from_others, 'request')} from other programs")
