"""The first page: open a model, or try one that needs no download."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QGridLayout, QMenu, QWidget

from layerdeck.base.units import format_size
from layerdeck.model import samples
from layerdeck.workflows.own_computer import summary
from layerdeck_gui.common.theme import Theme
from layerdeck_gui.common.widgets import (
    Button,
    Label,
    clear,
    column,
    holding,
    menu_text,
    row,
    scrolling,
)
from layerdeck_gui.frame.build_button import BuildButton
from layerdeck_gui.state.setup import Setup

Link = tuple[str, Callable[[], object]]
_COLUMNS = 3


class StartPage(QWidget):
    chosen = Signal(str)

    def __init__(
        self,
        setup: Setup,
        theme: Theme,
        first_steps: QWidget,
        earlier_work: Callable[[], list[Link]],
    ) -> None:
        super().__init__()
        self._earlier_work = earlier_work
        self.open = Button("Open a model or plan…", look="primary").with_icon(theme, "folder-open")
        self.paste = Button("Paste a command…").with_icon(theme, "content-paste")
        self.hub = Button("From Hugging Face…").with_icon(theme, "cloud-download-outline")
        self.ways_in = row(self.open, self.hub, self.paste, None)
        self.machine_menu, self.build_menu = QMenu(self), QMenu(self)
        self.machine = Button("Machine", look="menu", hint="Choose or edit the machine")
        self.machine.with_icon(theme, "desktop-tower").setMenu(self.machine_menu)
        self.build = BuildButton(setup, self.build_menu, theme)
        self._setup = setup
        setup.machine_changed.connect(self._show_machine)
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
            "Tiny MoE (random weights)\nIt really loads and runs, with no download. It talks "
            "nonsense.",
        )
        self._earlier = column(spacing=0)
        self.samples = Label(tone="heading", wrap=True)
        page = holding(
            column(
                None,
                Label("Layerdeck", "hero"),
                Label(
                    "See where every tensor goes, and know that it fits before you load.", "muted"
                ),
                first_steps,
                self.ways_in,
                row(Label("Plan for", "muted"), self.machine, self.build, None),
                self._earlier,
                self.samples,
                grid,
                Label("\nTry the whole job", "heading"),
                tiny,
                None,
                spacing=8,
            )
        )
        page.setMaximumWidth(860)
        self.setLayout(column(scrolling(holding(row(None, (page, 20), None, margin=12)))))
        self._show_machine()

    def _show_machine(self) -> None:
        machine = self._setup.own_machine
        self.machine.setText(
            menu_text(machine.name[:24] if machine and machine.name else "Machine")
        )
        where = f"your machine ({summary(machine)[:120]})" if machine else "a sample machine"
        self.samples.setText(f"\nPlan a real model without downloading it, on {where}")

    def _tile(self, name: str, text: str) -> Button:
        self.tiles[name] = Button(text, partial(self.chosen.emit, samples.PREFIX + name), "tile")
        return self.tiles[name]

    def showEvent(self, event: QShowEvent) -> None:
        self.show_earlier_work()

    def show_earlier_work(self) -> None:
        clear(self._earlier)
        if links := self._earlier_work():
            self._earlier.addWidget(Label("\nCarry on", "heading"))
        for text, action in links:
            self._earlier.addWidget(Button(text[:110], action, "link"))
