"""The page for an open plan. It only lays the panels out and wires them together."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QSplitter, QTabWidget, QWidget

from layerdeck.hardware.buffers import Buffer
from layerdeck.plan.plan import Plan
from layerdeck.plan.rules import inspect_rules
from layerdeck.plan.spec import Override
from layerdeck_gui.common.theme import Theme
from layerdeck_gui.common.widgets import Card, ElidedLabel, column, holding, named, row
from layerdeck_gui.frame.command import CommandBar
from layerdeck_gui.frame.header import Header
from layerdeck_gui.place.buffers_chart import BuffersChart
from layerdeck_gui.place.context_chart import ContextChart
from layerdeck_gui.place.drag import Dragger, selection_summary
from layerdeck_gui.place.lanes import Lanes
from layerdeck_gui.place.layer_map import LayerMap
from layerdeck_gui.place.metadata import MetadataTab
from layerdeck_gui.place.notes import NotesPanel
from layerdeck_gui.place.rules import RulesTab
from layerdeck_gui.place.settings import SettingsPanel
from layerdeck_gui.place.slider import ExpertSlider
from layerdeck_gui.place.tensors import TensorsTab
from layerdeck_gui.run.chat import ChatTab
from layerdeck_gui.run.log import LogTab
from layerdeck_gui.run.timeline import BuffersTimeline, SystemTimeline
from layerdeck_gui.state.app_state import AppState
from layerdeck_gui.state.running import State
from layerdeck_gui.tune.benchmark_job import BenchmarkJob
from layerdeck_gui.tune.benchmarks import BenchmarksTab
from layerdeck_gui.tune.speed_chart import SpeedChart

_HINT = (
    "Select a box of cells, a row or some layer numbers, then drag it to a lane. "
    "Hatched = your pins, dotted = Fit's."
)


def splitter(name: str, vertical: bool, *parts: tuple[QWidget, int]) -> QSplitter:
    made = QSplitter(Qt.Orientation.Vertical if vertical else Qt.Orientation.Horizontal)
    made.setObjectName(name)
    made.setHandleWidth(8)
    made.setChildrenCollapsible(False)
    for position, (widget, size) in enumerate(parts):
        made.addWidget(widget)
        made.setStretchFactor(position, int(vertical or size > 500))
    made.setSizes([size for _, size in parts])
    return made


def _side_by_side(left: QWidget, right: QWidget) -> QWidget:
    return holding(row((left, 1), (right, 1), margin=4, spacing=14))


class Workspace(QWidget):
    def __init__(self, state: AppState, theme: Theme) -> None:
        super().__init__()
        document, setup, running = state.document, state.setup, state.running
        tasks, messages = state.tasks, state.messages
        self._document, self._running = document, running
        dragger = self.dragger = Dragger(document)
        self.header = Header(document, setup, running, theme)
        self.slider = ExpertSlider(document, state.slider, state.speeds, theme)
        self.map = LayerMap(document, theme, dragger)
        self.slider.slider.span = self.map.span
        self.hint = ElidedLabel(_HINT, "muted")
        self.lanes = Lanes(document, theme, dragger)
        self.settings, self.notes = SettingsPanel(document, messages), NotesPanel(document, theme)
        self.command = CommandBar(document, setup, theme)
        self.tensors, self.metadata = TensorsTab(document, theme, dragger), MetadataTab(document)
        self.rules = RulesTab(document, tasks, theme)
        self.buffers = BuffersChart(document, running, theme)
        self.context = ContextChart(document, setup, tasks, theme)
        self.timeline, self.system = BuffersTimeline(running, theme), SystemTimeline(running, theme)
        self.chat, self.log = ChatTab(running, theme), LogTab(running)
        self.speed = SpeedChart(document, setup, state.speeds, state.slider, tasks, theme)
        job = BenchmarkJob(setup, running, tasks, messages)
        job.setParent(self)
        self.benchmarks = BenchmarksTab(document, job, state.slider, tasks, theme)
        self.benchmarks.recorded.connect(state.speeds.reload)
        self.pages = {
            "Tensors": self.tensors,
            "Metadata": self.metadata,
            "Rules": self.rules,
            "Memory": _side_by_side(self.buffers, self.context),
            "Speed": holding(row(self.speed, margin=4)),
            "Live": _side_by_side(self.timeline, self.system),
            "Chat": _side_by_side(self.chat, BuffersTimeline(running, theme)),
            "Benchmarks": self.benchmarks,
            "Log": self.log,
        }
        self.tabs = named(QTabWidget(), "Details")
        for title, page in self.pages.items():
            self.tabs.addTab(page, title)

        board = Card(
            column(
                self.slider, (self.map, 1), row(self.hint, self.slider.even), margin=8, spacing=2
            )
        )
        middle = splitter("rows", True, (board, 220), (self.lanes, 200), (self.tabs, 240))
        side = splitter("side", True, (self.settings, 310), (self.notes, 340))
        side.setMinimumWidth(230)
        body = splitter("columns", False, (middle, 900), (side, 250))
        self.setLayout(column(self.header, (body, 1), self.command, spacing=8))
        document.selection_changed.connect(self._show_hint)
        document.model_changed.connect(self._show_hint)
        running.state_changed.connect(self._follow_run)

    def show_tab(self, title: str) -> None:
        self.tabs.setCurrentWidget(self.pages[title])

    def show_imported_rules(self, plan: Plan, rules: tuple[Override, ...]) -> None:
        self.rules.show_source(plan, rules)
        if any(report.mistakes for report in inspect_rules(rules, plan.model)):
            self.show_tab("Rules")

    def show_imported_log(self, buffers: tuple[Buffer, ...]) -> None:
        self.buffers.show_logged(buffers)
        self.show_tab("Memory")

    def _show_hint(self) -> None:
        if selection := self._document.selection:
            summary = selection_summary(self._document, selection)
            self.hint.say(f"{summary}: drag it to a lane, right-click, or press Ctrl+1, 2…", "")
        else:
            self.hint.say(_HINT, "muted")

    def _follow_run(self) -> None:
        watching = self.tabs.currentWidget() in [self.pages[t] for t in ("Live", "Log", "Memory")]
        if self._running.state is State.LOADING and not watching:
            self.show_tab("Chat")
