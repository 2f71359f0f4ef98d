"""A text box that stays quick when it is given a whole log."""

from PySide6.QtCore import QMimeData
from PySide6.QtWidgets import QPlainTextEdit

_MOST_SHOWN = 200_000  # characters


class LongTextEdit(QPlainTextEdit):
    """Of a very long text it shows the end, which can't be edited, and keeps the whole."""

    def __init__(self) -> None:
        super().__init__()
        self._hidden = ""

    def whole_text(self) -> str:
        return self._hidden or self.toPlainText()

    def set_whole_text(self, text: str) -> None:
        is_long = len(text) > _MOST_SHOWN
        self._hidden = text if is_long else ""
        self.setReadOnly(is_long)
        if is_long:
            end = text[-_MOST_SHOWN // 10 :]
            text = f"[All of the text is read, but only its end is shown.]\n{end}"
        self.setPlainText(text)

    def insertFromMimeData(self, source: QMimeData) -> None:
        if len(text := source.text()) <= _MOST_SHOWN:
            super().insertFromMimeData(source)
            return
        cursor = self.textCursor()
        cursor.insertText("\0")  # It marks the place, whatever was selected.
        before, _, after = self.toPlainText().partition("\0")
        self.set_whole_text(before + text + after)
