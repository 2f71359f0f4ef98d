"""The first page: open a model, or try one that needs no download."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QGridLayout, QWidget

from layerdeck.base.units import format_size
from layerdeck.model import samples
from layerdeck_gui.common.theme import Theme
from layerdeck_gui.common.widgets import Button, Label, clear, column, holding, row, scrolling

Link = tuple[str, Callable[[], object]]
_COLUMNS = 3


class StartPage(QWidget):
    chosen = Signal(str)

    def __init__(self, theme: Theme, earlier_work: Callable[[], list[Link]]) -> None:
        super().__init__()
        self._earlier_work = earlier_work
        self.open = Button("Open a model or plan…", look="primary").with_icon(theme, "folder-open")
        self.paste = Button("Paste a command…").with_icon(theme, "content-paste")
        self.hub = Button("From Hugging Face…").with_icon(theme, "cloud-download-outline")
        self.ways_in = row(self.open, self.hub, self.paste, None)
        self.tiles: dict[str, Button] = {}
        grid = QGridLayout()
        for position, name in enumerate(samples.skeleton_names()):
            tensors = samples.skeleton(name).tensors()
            experts = any("_exps" in tensor.name for tensor in tensors)
            size = format_size(sum(tensor.nbytes for tensor in tensors))
            tile = self._tile(name, f"{name}\n{size} · {'MoE' if experts else 'dense'}")
            grid.addWidget(tile, *divmod(position, _COLUMNS))
        tiny = self._tile(
            samples.TINY,
            "Tiny MoE (random weights)\nReally loads and runs over the CPU and two loopback RPC "
            "devices. It talks nonsense.",
        )
        self._earlier = column(spacing=0)
        page = holding(
            column(
                None,
                Label("Layerdeck", "hero"),
                Label(
                    "See where every tensor goes, and know that it fits before you load.", "muted"
                ),
                self.ways_in,
                self._earlier,
                Label("\nPlan a real model from its header, on a sample machine", "heading"),
                grid,
                Label("\nTry the whole job", "heading"),
                tiny,
                None,
                spacing=8,
            )
        )
        page.setMaximumWidth(860)
        self.setLayout(column(scrolling(holding(row(None, (page, 20), None, margin=12)))))

    def _tile(self, name: str, text: str) -> Button:
        self.tiles[name] = Button(text, partial(self.chosen.emit, samples.PREFIX + name), "tile")
        return self.tiles[name]

    def showEvent(self, event: QShowEvent) -> None:
        clear(self._earlier)
        if links := self._earlier_work():
            self._earlier.addWidget(Label("\nCarry on", "heading"))
        for text, action in links:
            self._earlier.addWidget(Button(text[:110], action, "link"))
