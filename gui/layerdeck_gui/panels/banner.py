"""The strip where the window tells the user something, without stopping them."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel

from layerdeck_gui.common.theme import Theme
from layerdeck_gui.common.widgets import Button, Card, Label, clear, row
from layerdeck_gui.panels.notes import LEVEL_ICONS

Offer = tuple[str, Callable[[], object]]
_LONGEST = 700


class Banner(Card):
    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self._theme = theme
        self._icon, self.label, self._offers = QLabel(), Label(wrap=True), row()
        self.label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.label.setMinimumWidth(100)
        close = Button("", self.hide, "icon", "Dismiss").with_icon(theme, "close")
        self.setLayout(row(self._icon, (self.label, 1), self._offers, close, margin=6, spacing=8))
        self.hide()

    def say(self, level: str, text: str, offers: Sequence[Offer] = ()) -> None:
        """An empty text takes the last message away."""
        clear(self._offers)
        self._icon.setPixmap(self._theme.icon(*LEVEL_ICONS[level]).pixmap(18, 18))
        self.label.setText(text if len(text) < _LONGEST else text[:_LONGEST] + "…")
        for label, action in offers:
            self._offers.addWidget(Button(label, partial(self._take, action)))
        self.setVisible(bool(text))

    def _take(self, action: Callable[[], object]) -> None:
        self.hide()
        action()
