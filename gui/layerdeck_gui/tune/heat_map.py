"""How often each expert was used: a column for each layer, as in the layer map."""

import numpy as np
from PySide6.QtCore import QEvent, QRectF, Qt
from PySide6.QtGui import QFontMetrics, QHelpEvent, QImage, QPainter, QPaintEvent
from PySide6.QtWidgets import QToolTip, QWidget

from layerdeck.plan.placement import place
from layerdeck.speed.experts.pools import expert_weights
from layerdeck.speed.experts.trace import Trace
from layerdeck_gui.common.theme import Theme, small_font
from layerdeck_gui.common.widgets import tip
from layerdeck_gui.place.grid import HEADER_HEIGHT, Geometry, Grid
from layerdeck_gui.state.document import Document

_STRIP, _GAP = 9, 3
_TOP = HEADER_HEIGHT + _STRIP + _GAP
_HOTTEST = 4  # times the use that even routing would give


class HeatMap(QWidget):
    def __init__(self, document: Document, theme: Theme) -> None:
        super().__init__()
        self._document, self._theme = document, theme
        self._trace: Trace | None = None
        self._grid: Grid | None = None
        self._counts = self._order = np.zeros((0, 0), np.int64)
        self._busiest_first = True
        self.setAccessibleName("Use of the experts")
        self.setMinimumHeight(90)
        document.plan_changed.connect(self.update)
        theme.changed.connect(self.update)

    def show_trace(self, trace: Trace | None, busiest_first: bool) -> None:
        self._trace, self._busiest_first = trace, busiest_first
        if trace:
            self._grid, self._counts = Grid(self._document.plan.model), trace.counts()
            by_number = np.broadcast_to(np.arange(trace.experts), self._counts.shape)
            self._order = np.argsort(-self._counts, kind="stable") if busiest_first else by_number
        self.update()

    def _geometry(self, grid: Grid) -> Geometry:
        titles = max(map(QFontMetrics(small_font()).horizontalAdvance, grid.titles)) + 10
        return Geometry(grid, self.width(), self.height(), titles)

    def _image(self, trace: Trace, columns: int) -> QImage:
        counts = np.take_along_axis(self._counts, self._order, axis=1)
        heat = np.minimum(counts / counts.mean(axis=1, keepdims=True) / _HOTTEST, 1) ** 0.7
        cold, hot = (np.array(self._theme[key].toTuple()) for key in ("raised", "error"))
        pixels = np.zeros((trace.experts, columns, 4), np.uint8)
        pixels[:, list(trace.layers)] = cold + heat.T[:, :, None] * (hot - cold)
        return QImage(pixels.data, columns, trace.experts, QImage.Format.Format_RGBA8888).copy()

    def paintEvent(self, event: QPaintEvent) -> None:
        trace, grid, plan = self._trace, self._grid, self._document.plan
        if trace is None or grid is None:
            return
        geometry, devices = self._geometry(grid), place(plan).devices
        left, step = geometry.left, geometry.step
        body = QRectF(left, _TOP, step * grid.columns, self.height() - _TOP)
        with QPainter(self) as painter:
            painter.drawImage(body, self._image(trace, grid.columns))
            for layer, weights in expert_weights(plan.model).items():
                colour = self._theme.device(plan.machine, devices[weights[0].index])
                painter.fillRect(
                    QRectF(left + layer * step, HEADER_HEIGHT, step - 1, _STRIP), colour
                )
            painter.setFont(small_font())
            painter.setPen(self._theme["muted"])
            every = next((n for n in (1, 2, 5, 10, 20, 50, 100) if n * step >= 24), 500)
            for layer in range(0, grid.columns, every):
                box = QRectF(left + (layer + 0.5) * step - 20, 0, 40, HEADER_HEIGHT)
                painter.drawText(box, Qt.AlignmentFlag.AlignCenter, str(layer))
            ends = (
                ("busiest", "least used")
                if self._busiest_first
                else ("expert 0", f"expert {trace.experts - 1}")
            )
            for text, top in (
                ("Held on", HEADER_HEIGHT - 3),
                (ends[0], _TOP + 1),
                (ends[1], self.height() - 15),
            ):
                painter.drawText(QRectF(0, top, left - 8, 15), Qt.AlignmentFlag.AlignRight, text)

    def describe(self, x: float, y: float) -> str:
        trace = self._trace
        if trace is None or self._grid is None:
            return ""
        geometry = self._geometry(self._grid)
        layer = int((x - geometry.left) // geometry.step)
        row = int((y - _TOP) * trace.experts // (self.height() - _TOP))
        if layer not in trace.layers or not 0 <= row < trace.experts:
            return ""
        position = trace.layers.index(layer)
        expert = self._order[position, row]
        share = self._counts[position, expert] / trace.tokens
        return f"Layer {layer}, expert {expert}: used by {share:.0%} of the tokens"

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            QToolTip.showText(event.globalPos(), tip(self.describe(event.x(), event.y())), self)
            return True
        return super().event(event)
