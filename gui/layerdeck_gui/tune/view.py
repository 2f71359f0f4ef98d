"""The Tune view."""

from PySide6.QtWidgets import QTabWidget, QWidget

from layerdeck_gui.common.theme import Theme
from layerdeck_gui.common.widgets import column, holding, named, row
from layerdeck_gui.state.app_state import AppState
from layerdeck_gui.tune.benchmark_job import BenchmarkJob
from layerdeck_gui.tune.benchmarks import BenchmarksTab
from layerdeck_gui.tune.speed_chart import SpeedChart


class TuneView(QWidget):
    def __init__(self, state: AppState, theme: Theme) -> None:
        super().__init__()
        document, setup, tasks = state.document, state.setup, state.tasks
        self.speed = SpeedChart(document, setup, state.speeds, state.slider, tasks, theme)
        job = BenchmarkJob(setup, state.running, tasks, state.messages)
        job.setParent(self)
        self.benchmarks = BenchmarksTab(document, job, state.slider, tasks, theme)
        self.benchmarks.recorded.connect(state.speeds.reload)
        self.tabs = named(QTabWidget(), "Speed")
        self.tabs.addTab(holding(row(self.speed, margin=4)), "Speed")
        self.tabs.addTab(self.benchmarks, "Benchmarks")
        self.setLayout(column(self.tabs))
