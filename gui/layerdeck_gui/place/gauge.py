"""One device's memory as a stacked bar, with an NPU's chunks beneath it."""

from typing import NamedTuple

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QPainter, QPainterPath, QPaintEvent, QPen, QResizeEvent
from PySide6.QtWidgets import QWidget

from layerdeck.base.units import format_size
from layerdeck.hardware.buffers import PARTS, Buffer, Owner
from layerdeck.memory.figures import Usage
from layerdeck_gui.common.theme import Theme, small_font
from layerdeck_gui.common.widgets import tip

_BAR, _LINE, _CHUNKS = 14, 15, 17
_ONE_LINE_CHARACTERS = 76  # This is room for weights, KV, compute and headroom side by side.
_TITLES = {"weights": "Weights", "context": "KV", "compute": "Compute"}
# Each owner has a pattern of its own, so that colour is never the only sign.
_OWNERS = {
    Owner.DRAFT: ("Draft", Qt.BrushStyle.VerPattern),
    Owner.PROJECTOR: ("Projector", Qt.BrushStyle.HorPattern),
    Owner.ADAPTER: ("LoRA", Qt.BrushStyle.CrossPattern),
    Owner.EXPERT_CACHE: ("Expert cache", Qt.BrushStyle.DiagCrossPattern),
    Owner.ALLOWANCE: ("Allowance", Qt.BrushStyle.Dense5Pattern),
}
_MAY_GROW, _HEADROOM = "May grow", "Headroom"


class Slice(NamedTuple):
    title: str
    size: int
    brush: QBrush


class Gauge(QWidget):
    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self._theme = theme
        self.usage: Usage | None = None
        self.chunks: list[tuple[str, int]] = []
        self._colour = QColor()
        self._buffers: list[Buffer] = []
        self._may_grow = 0
        self.slices: list[Slice] = []
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)  # spares the lane behind it
        theme.changed.connect(self._recolour)

    def _recolour(self) -> None:
        if self.usage:
            self.slices = self._slices()
            self.update()

    def show_usage(
        self, usage: Usage, buffers: list[Buffer], may_grow: int, colour: QColor
    ) -> None:
        chunks = [("weights", size) for buffer in buffers for size in buffer.chunks or ()]
        chunks += [("context", size) for buffer in buffers for size in buffer.context_chunks]
        shown = (self.usage, self._buffers, self._may_grow, self._colour)
        if (usage, buffers, may_grow, colour) == shown:
            return
        self.usage, self.chunks, self._colour = usage, chunks, colour
        self._buffers, self._may_grow = buffers, may_grow
        self._fit_height()
        self.slices = self._slices()
        lines = [f"{title}: {size:,} bytes" for title, size, _ in self.slices if size]
        lines += [f"Buffer {buffer.name}: {format_size(buffer.total)}" for buffer in buffers]
        lines += [f"{_TITLES[part]} chunk: {format_size(size)}" for part, size in chunks[:24]]
        self.setToolTip(tip("\n".join(lines)))
        self.setAccessibleName(f"{usage.device.name} memory: {'; '.join(lines[:6])}")
        self.update()

    def _fit_height(self) -> None:
        """It depends on the width alone, so that the cards below don't jump with the figures."""
        is_npu = self.usage is not None and self.usage.device.kind == "npu"
        one_line = _ONE_LINE_CHARACTERS * self.fontMetrics().averageCharWidth()
        lines = 1 if self.width() > one_line else 2
        self.setFixedHeight(_BAR + 4 + lines * _LINE + (_CHUNKS if is_npu else 0))

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._fit_height()

    def _slices(self) -> list[Slice]:
        assert self.usage
        theme, usage = self._theme, self.usage
        slices = []
        for part in PARTS:
            size = sum(getattr(b, part) for b in self._buffers if b.owner is Owner.MODEL)
            slices.append(Slice(_TITLES[part], size, QBrush(theme.part(self._colour, part))))
        for owner, (title, pattern) in _OWNERS.items():
            size = sum(buffer.total for buffer in self._buffers if buffer.owner is owner)
            slices.append(Slice(title, size, QBrush(self._colour, pattern)))
        return [
            *slices,
            Slice("Shared", usage.shared, QBrush(self._colour, Qt.BrushStyle.Dense4Pattern)),
            Slice(_MAY_GROW, self._may_grow, QBrush(self._colour, Qt.BrushStyle.Dense6Pattern)),
            Slice(
                _HEADROOM, usage.device.reserve, QBrush(theme["muted"], Qt.BrushStyle.BDiagPattern)
            ),
            Slice("Driver", usage.device.overhead, QBrush(theme["muted"])),
        ]

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(event.rect(), self._theme["surface"])
            if self.usage is None:
                return
            painter.setFont(small_font())
            slices = self.slices
            self._paint_bar(painter, self.usage, slices)
            top = _BAR + 4
            if self.usage.device.kind == "npu":
                self._paint_chunks(painter, top)
                top += _CHUNKS
            self._paint_legend(painter, top, slices)

    def _paint_bar(self, painter: QPainter, usage: Usage, slices: list[Slice]) -> None:
        whole = usage.device.capacity + usage.device.overhead
        scale = self.width() / max(whole - min(usage.spare, 0), 1)
        outline = QPainterPath()
        outline.addRoundedRect(QRectF(0, 0, self.width(), _BAR), 4, 4)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.fillPath(outline, self._theme["raised"])
        painter.setClipPath(outline)
        start = 0
        spare = max(usage.spare, 0)
        for title, size, brush in slices:
            if title == _MAY_GROW:  # it lies over the spare room, and takes none of it yet
                painter.fillRect(QRectF(start * scale, 0, min(size, spare) * scale, _BAR), brush)
                continue
            if title == _HEADROOM:
                start += spare
            painter.fillRect(QRectF(start * scale, 0, size * scale, _BAR), brush)
            start += size
        if usage.overflows:
            limit = max(usage.device.capacity - usage.device.reserve, 0) * scale
            beyond = QRectF(limit, 0, max(usage.used * scale - limit, 3), _BAR)
            painter.fillRect(beyond, self._theme["error"])
            painter.fillRect(beyond, QBrush(self._theme["surface"], Qt.BrushStyle.FDiagPattern))
        painter.restore()

    def _paint_chunks(self, painter: QPainter, top: int) -> None:
        room = self.width() - 2 * len(self.chunks)
        total, left = sum(size for _, size in self.chunks), 0.0
        painter.setPen(self._theme["on_device"])
        for part, size in self.chunks:
            box = QRectF(left, top, max(room * size / total, 1), _CHUNKS - 4)
            painter.fillRect(box, self._theme.part(self._colour, part))
            if painter.fontMetrics().horizontalAdvance(text := format_size(size)) < box.width():
                painter.drawText(box.adjusted(0, -2, 0, 2), Qt.AlignmentFlag.AlignCenter, text)
            left += box.width() + 2

    def _paint_legend(self, painter: QPainter, top: int, slices: list[Slice]) -> None:
        shown = [piece for piece in slices if piece.size]
        # Where room is short, the smallest slices are left to the tooltip.
        while (places := self._legend_places(painter, top, shown)) is None:
            shown.remove(min(shown, key=lambda piece: piece.size))
        metrics = painter.fontMetrics()
        to_baseline = (_LINE + metrics.ascent() - metrics.descent()) // 2
        for (title, size, brush), box in zip(shown, places, strict=True):
            painter.setPen(QPen(self._theme["border"]))
            painter.setBrush(brush)
            painter.drawRect(QRectF(box.left(), box.top() + 3, 8, 8))
            painter.setPen(self._theme["muted"])
            baseline = QPointF(box.left() + 11, box.top() + to_baseline)
            painter.drawText(baseline, f"{title} {format_size(size)}")

    def _legend_places(
        self, painter: QPainter, top: int, slices: list[Slice]
    ) -> list[QRectF] | None:
        """None if they don't all fit."""
        places, left = [], 0
        for title, size, _ in slices:
            width = painter.fontMetrics().horizontalAdvance(f"{title} {format_size(size)}") + 20
            if left and left + width - 9 > self.width():
                left, top = 0, top + _LINE
            if top + _LINE > self.height():
                return None
            places.append(QRectF(left, top, width, _LINE))
            left += width
        return places
