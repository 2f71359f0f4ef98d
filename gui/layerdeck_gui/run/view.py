"""The Run view: what is loaded, the chat, and beside them the charts, settings and log."""

from PySide6.QtWidgets import QTabWidget, QWidget

from layerdeck_gui.common.theme import Theme
from layerdeck_gui.common.widgets import column, holding, named, splitter
from layerdeck_gui.run.chat import Chat
from layerdeck_gui.run.log import LogTab
from layerdeck_gui.run.server_settings import ServerSettings
from layerdeck_gui.run.status import RunStatus
from layerdeck_gui.run.timeline import BuffersTimeline, SystemTimeline
from layerdeck_gui.run.traffic_chart import TrafficChart
from layerdeck_gui.run.transcript import markdown_parser
from layerdeck_gui.state.app_state import AppState


class RunView(QWidget):
    def __init__(self, state: AppState, theme: Theme) -> None:
        super().__init__()
        document, running = state.document, state.running
        self.status = RunStatus(document, running, theme)
        self.chat = Chat(document, running, state.messages, theme)
        running.claimed.connect(lambda: state.tasks.run(markdown_parser))  # slow to import
        self.traffic = TrafficChart(running, theme)
        self.timeline, self.system = BuffersTimeline(running, theme), SystemTimeline(running, theme)
        self.server = ServerSettings(document, state.messages, theme)
        self.log = LogTab(running)
        self.tabs = named(QTabWidget(), "The run")
        self.tabs.addTab(holding(column((self.traffic, 2), (self.timeline, 3), margin=4)), "Live")
        self.tabs.addTab(self.server, "Server")
        self.tabs.addTab(holding(column(self.system, margin=4)), "System")
        self.tabs.addTab(self.log, "Log")
        left = holding(column(self.status, (self.chat, 1), spacing=8))
        self.setLayout(column(splitter("run-columns", False, (left, 850), (self.tabs, 480))))
