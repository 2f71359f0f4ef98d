"""Each device's memory against context, and the longest context that fits."""

from collections.abc import Callable

from layerdeck.fit.limits import ContextCurve, context_curve
from layerdeck.plan.plan import Plan
from layerdeck_gui.common.chart import Chart, Series
from layerdeck_gui.common.tasks import Latest, Tasks
from layerdeck_gui.common.theme import Theme
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.setup import Setup


class ContextChart(Chart):
    def __init__(self, document: Document, setup: Setup, tasks: Tasks, theme: Theme) -> None:
        self._document, self._setup = document, setup
        self._sizing = Latest(tasks)
        self._plan: Plan | None = None
        self.curve: ContextCurve | None = None
        super().__init__(theme, "Against context", "thousand tokens")
        document.plan_changed.connect(self._outdate)
        document.settled.connect(self.refresh)

    def _outdate(self) -> None:
        self._sizing.cancel()
        self._plan = None
        self.caption.setText("sizing…")

    def draw(self) -> None:
        document = self._document
        if not document.confirmed:
            problem = document.is_open and document.figures.problem
            self.show_nothing("The engine can't size this plan." if problem else "Sizing…")
        elif self._plan != document.plan:
            plan = self._plan = document.plan
            sizer = self._setup.sizer

            def size(check: Callable[[], None]) -> ContextCurve:
                return context_curve(sizer, plan, check)

            self._sizing.submit(size, self._show_curve, self.show_nothing)
            if not self.series:
                self.show_nothing("Sizing…")
        elif self.curve:
            self._show_curve(self.curve)

    def _show_curve(self, curve: ContextCurve) -> None:
        self.curve = curve
        machine = curve.points[0].plan.machine
        xs = [figures.plan.context / 1000 for figures in curve.points]
        series = []
        for name, longest in curve.longest.items():
            device, colour = machine[name], self.theme.device(machine, name)
            used = [figures.usage[name].used for figures in curve.points]
            series.append(
                Series(f"{name} (fits {longest:,})", xs, used, colour, whole=device.whole)
            )
            limit = max(device.capacity - device.reserve, 0)
            # A limit that is never reached would only flatten the lines.
            if limit < max(used):
                series.append(
                    Series(f"{name} limit", [0, xs[-1]], [limit] * 2, colour, "dot", device.whole)
                )
        self.show_series(series)
        longest = curve.longest_overall
        self.show_marks([self.upright(longest / 1000, "", "good")] if longest else [])
        self.caption.setText(f"{longest:,} tokens fit" if longest else "no context fits")
