"""The Tune view: where the time goes and the tuner, with the evidence below them."""

from PySide6.QtWidgets import QTabWidget, QWidget

from layerdeck_gui.common.theme import Theme
from layerdeck_gui.common.widgets import column, holding, named, row, splitter
from layerdeck_gui.state.app_state import AppState
from layerdeck_gui.tune.benchmark_job import BenchmarkJob
from layerdeck_gui.tune.benchmarks import BenchmarksTab
from layerdeck_gui.tune.comparison import ComparisonTab
from layerdeck_gui.tune.experts import ExpertsTab
from layerdeck_gui.tune.speed_chart import SpeedChart
from layerdeck_gui.tune.token_time import TokenTimeCard
from layerdeck_gui.tune.tuner import TunerCard


class TuneView(QWidget):
    def __init__(self, state: AppState, theme: Theme) -> None:
        super().__init__()
        document, setup, tasks = state.document, state.setup, state.tasks
        self.speed = SpeedChart(document, setup, state.speeds, state.slider, tasks, theme)
        job = BenchmarkJob(setup, state.running, tasks, state.messages)
        job.setParent(self)
        self.benchmarks = BenchmarksTab(document, job, state.slider, tasks, theme)
        self.benchmarks.recorded.connect(state.speeds.reload)
        self.time = TokenTimeCard(document, setup, state.speeds, state.routing, tasks, theme)
        self.tuner = TunerCard(document, setup, state.running, tasks, state.messages)
        self.experts = ExpertsTab(document, state.routing, tasks, theme)
        self.comparison = ComparisonTab(document, setup, tasks)
        self.tuner.measured.connect(state.speeds.reload)
        self.tuner.measured.connect(state.routing.reload)
        self.tuner.measured.connect(self.benchmarks.reload)
        self.tuner.applied.connect(self.comparison.keep)
        self.tabs = named(QTabWidget(), "Evidence")
        self.tabs.addTab(self.experts, "Experts")
        self.tabs.addTab(holding(row(self.speed, margin=4)), "Speed")
        self.tabs.addTab(self.benchmarks, "Benchmarks")
        self.tabs.addTab(self.comparison, "Compare")
        top = splitter("tune-columns", False, (self.time, 510), (self.tuner, 820))
        rows = splitter("tune-rows", True, (top, 290), (self.tabs, 310))
        rows.setStretchFactor(1, 3)
        self.setLayout(column(rows))

    def stop_loading(self) -> None:
        """End every run that this view has started, and wait for that."""
        self.benchmarks.job.cancel(wait=True)
        self.tuner.cancel(wait=True)
