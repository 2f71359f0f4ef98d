"""The Log tab."""

from PySide6.QtWidgets import QPlainTextEdit

from layerdeck_gui.common.theme import fixed_font
from layerdeck_gui.state.running import Running

_LINES = 5000


class LogTab(QPlainTextEdit):
    def __init__(self, running: Running) -> None:
        super().__init__(readOnly=True, maximumBlockCount=_LINES)
        self.setAccessibleName("Engine log")
        self.setPlaceholderText("The engine's log appears here when you press Run.")
        self.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self.setFont(fixed_font())
        running.logged.connect(self.appendPlainText)
