"""The strip where the window tells the user something, without stopping them."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QLabel

from layerdeck_gui.common.theme import LEVEL_ICONS, Theme
from layerdeck_gui.common.widgets import Button, Card, Label, clear, restyle, row
from layerdeck_gui.state.messages import Messages

_LONGEST, _INFO_MS = 700, 9000


class Banner(Card):
    def __init__(self, messages: Messages, theme: Theme) -> None:
        super().__init__()
        self.setObjectName("banner")
        self._messages = messages
        self._fade = QTimer(self, singleShot=True, interval=_INFO_MS)
        self._fade.timeout.connect(messages.clear)
        self._theme = theme
        self._icon, self.label, self._offers = QLabel(), Label(wrap=True), row()
        self.label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.label.setMinimumWidth(100)
        close = Button("", messages.clear, "icon", "Dismiss").with_icon(theme, "close")
        self.setLayout(row(self._icon, (self.label, 1), self._offers, close, margin=5, spacing=8))
        messages.changed.connect(self._show_message)
        self.hide()

    def _show_message(self) -> None:
        self._fade.stop()
        if self._messages.current is None:
            self.hide()
            return
        level, text, offers = self._messages.current
        clear(self._offers)
        self._icon.setPixmap(self._theme.icon(*LEVEL_ICONS[level]).pixmap(18, 18))
        self.label.setText(text if len(text) < _LONGEST else text[:_LONGEST] + "…")
        for label, action in offers:
            self._offers.addWidget(Button(label, partial(self._take, action)))
        restyle(self, "level", level)
        self.show()
        if level in ("info", "good") and not offers:
            self._fade.start()

    def _take(self, action: Callable[[], object]) -> None:
        self._messages.clear()
        action()
