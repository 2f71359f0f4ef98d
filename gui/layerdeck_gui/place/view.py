"""The Place view: the slider, the map and the lanes, with the details below them."""

from PySide6.QtCore import QEvent, QObject
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QTabWidget, QWidget

from layerdeck_gui.common.theme import Theme
from layerdeck_gui.common.widgets import Card, ElidedLabel, column, holding, named, row, splitter
from layerdeck_gui.place.buffers_chart import BuffersChart
from layerdeck_gui.place.cache_slider import CacheSlider
from layerdeck_gui.place.context_chart import ContextChart
from layerdeck_gui.place.drag import Dragger, selection_summary
from layerdeck_gui.place.lanes import Lanes
from layerdeck_gui.place.layer_map import LayerMap
from layerdeck_gui.place.metadata import MetadataTab
from layerdeck_gui.place.notes import NotesPanel
from layerdeck_gui.place.rules import RulesTab
from layerdeck_gui.place.settings import SettingsPanel
from layerdeck_gui.place.slider import ExpertSlider
from layerdeck_gui.place.speed_bar import SpeedBar
from layerdeck_gui.place.tensors import TensorsTab
from layerdeck_gui.state.app_state import AppState

_HINT = (
    "Select a box of cells, a row or some layer numbers, then drag it to a lane. "
    "Hatched = your pins, dotted = Fit's."
)
_BOARD_SHARE, _MOST_LANES_SHARE = 0.32, 0.26  # of the window's height
_LEAST_TABS_HEIGHT = 90


class PlaceView(QWidget):
    def __init__(self, state: AppState, theme: Theme) -> None:
        super().__init__()
        document = self._document = state.document
        dragger = self.dragger = Dragger(document)
        self.speeds = SpeedBar(document, state.speeds)
        self.slider = ExpertSlider(document, state.slider, theme)
        self.map = LayerMap(document, theme, dragger)
        self.slider.slider.span = self.map.span
        self.cache = CacheSlider(document, state.setup, state.routing)
        self.hint = ElidedLabel(_HINT, "muted")
        self.lanes = Lanes(document, theme, dragger)
        self.settings = SettingsPanel(document, state.messages, theme)
        self.notes = NotesPanel(document, theme)
        self.tensors, self.metadata = TensorsTab(document, theme, dragger), MetadataTab(document)
        self.rules = RulesTab(document, state.tasks, theme)
        self.buffers = BuffersChart(document, state.running, theme)
        self.context = ContextChart(document, state.setup, state.tasks, theme)
        self.tabs = named(QTabWidget(), "Details")
        self.tabs.addTab(self.tensors, "Tensors")
        self.tabs.addTab(self.metadata, "Metadata")
        self.tabs.addTab(self.rules, "Rules")
        charts = row((self.buffers, 1), (self.context, 1), margin=4, spacing=14)
        self.tabs.addTab(holding(charts), "Memory")
        self.tabs.setMinimumHeight(_LEAST_TABS_HEIGHT)

        footer = row(self.hint, self.slider.even)
        self._board = Card(
            column(self.speeds, self.cache, self.slider, (self.map, 1), footer, margin=8, spacing=2)
        )
        self._rows = splitter("", True, (self._board, 220), (self.lanes, 200), (self.tabs, 240))
        # A message takes its room from the tabs, so that it never moves a lane under the mouse.
        self._rows.setStretchFactor(0, 0)
        self._rows.setStretchFactor(1, 0)
        self._is_shared_by_hand = False
        self._rows.splitterMoved.connect(self._leave_heights_alone)
        side = splitter("side", True, (self.settings, 330), (self.notes, 300))
        side.setMinimumWidth(230)
        self.setLayout(column(splitter("columns", False, (self._rows, 900), (side, 270))))
        document.selection_changed.connect(self._show_hint)
        document.model_changed.connect(self._show_hint)
        document.settled.connect(self._share_height)

    def _leave_heights_alone(self) -> None:
        self._is_shared_by_hand = True

    def _share_height(self) -> None:
        """The lanes get what their cards need, and the tabs all that is left."""
        if self._is_shared_by_hand or self.dragger.is_dragging or not self.isVisible():
            return
        self.lanes.share_width()
        window, total = self.window().height(), sum(self._rows.sizes())
        board = max(self._board.minimumSizeHint().height(), int(window * _BOARD_SHARE))
        lanes = min(self.lanes.wanted_height(), int(window * _MOST_LANES_SHARE))
        self._rows.setSizes([board, lanes, max(total - board - lanes, _LEAST_TABS_HEIGHT)])

    def showEvent(self, event: QShowEvent) -> None:
        self.window().installEventFilter(self)
        self._share_height()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._share_height()
        return False

    def _show_hint(self) -> None:
        if selection := self._document.selection:
            summary = selection_summary(self._document, selection)
            self.hint.say(f"{summary}: drag it to a lane, right-click, or press Ctrl+1, 2…", "")
        else:
            self.hint.say(_HINT, "muted")
