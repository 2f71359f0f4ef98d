"""The Chat tab. Replies are shown as plain text, whatever they hold."""

from PySide6.QtCore import QTimer
from PySide6.QtGui import QFont, QTextCharFormat, QTextCursor
from PySide6.QtWidgets import QApplication, QDoubleSpinBox, QPlainTextEdit, QSpinBox, QWidget

from layerdeck.base.units import plural
from layerdeck.engine.messages import Message, Reply
from layerdeck_gui.common.theme import Theme
from layerdeck_gui.common.widgets import Button, ElidedLabel, column, line_edit, named, row
from layerdeck_gui.state.running import Running, State

_WRITE_EVERY_MS = 120  # a repaint for every token takes time from the engine
_PLACEHOLDERS = {
    State.IDLE: "Press Run to load the plan, then chat here.",
    State.LOADING: "Loading…",
}


class ChatTab(QWidget):
    def __init__(self, running: Running, theme: Theme) -> None:
        super().__init__()
        self._running = running
        self.messages: list[Message] = []
        self.transcript = named(QPlainTextEdit(readOnly=True), "Conversation")
        self.input = line_edit("Message")
        self.send = Button("Send", self._send_or_stop)
        self.speed = ElidedLabel(tone="muted")
        self.temperature = QDoubleSpinBox(prefix="temp ", maximum=2.0, singleStep=0.1, decimals=1)
        self.temperature.setToolTip("0 is greedy, so the same plan gives the same text.")
        self.temperature.setAccessibleName("Temperature")
        self.limit = QSpinBox(prefix="max ", minimum=1, maximum=65536, singleStep=64)
        self.limit.setValue(256)
        self.limit.setToolTip("The most tokens in one reply.")
        self.limit.setAccessibleName("Most tokens")
        self.address = Button("", self._copy_address, "link", "Copy the OpenAI-compatible address")
        forget = Button("", self._clear, "icon", "New conversation").with_icon(theme, "broom")
        options = row((self.speed, 1), self.temperature, self.limit, forget)
        self.setLayout(
            column(
                self.address, (self.transcript, 1), row(self.input, self.send), options, spacing=4
            )
        )
        self.input.returnPressed.connect(self._send)
        running.state_changed.connect(self._show_state)
        self._unwritten: list[str] = []
        self._writer = QTimer(self, singleShot=True, interval=_WRITE_EVERY_MS)
        self._writer.timeout.connect(self._catch_up)
        running.wrote.connect(self._queue)
        running.replied.connect(self._finish)
        self._show_state()

    def _show_state(self) -> None:
        self._catch_up()
        state = self._running.state
        if state is State.LOADING:
            self._clear()
        self.transcript.setPlaceholderText(_PLACEHOLDERS.get(state, "Ask it something."))
        self.send.setText("Stop" if state is State.REPLYING else "Send")
        self.send.setEnabled(state not in _PLACEHOLDERS)
        address = self._running.runner.address if self._running.runner else ""
        self.address.setText(f"OpenAI-compatible API at {address}")
        self.address.setVisible(bool(address))
        if state is State.READY and not self.messages:
            self.input.setFocus()

    def _copy_address(self) -> None:
        QApplication.clipboard().setText(self.address.text().split()[-1])

    def _clear(self) -> None:
        if self._running.state is not State.REPLYING:
            self.messages = []
            self.transcript.clear()
            self.speed.setText("")

    def _queue(self, text: str) -> None:
        self._unwritten.append(text)
        if not self._writer.isActive():
            self._catch_up()

    def _catch_up(self) -> None:
        text, self._unwritten = "".join(self._unwritten), []
        if text:
            self._write(text)
            self._writer.start()

    def _write(self, text: str, bold: bool = False) -> None:
        bar = self.transcript.verticalScrollBar()
        following = bar.value() >= bar.maximum() - 1
        look = QTextCharFormat()
        look.setFontWeight(QFont.Weight.Bold if bold else QFont.Weight.Normal)
        cursor = QTextCursor(self.transcript.document())
        cursor.movePosition(QTextCursor.MoveOperation.End)
        cursor.insertText(text, look)
        if following:
            bar.setValue(bar.maximum())

    def _send_or_stop(self) -> None:
        self._running.interrupt()
        self._send()

    def _send(self) -> None:
        text = self.input.text().strip()
        if not text or self._running.state is not State.READY:
            return
        gap = "" if self.transcript.document().isEmpty() else "\n\n"
        self._write(f"{gap}{text}\n", bold=True)
        self.input.clear()
        self.messages.append({"role": "user", "content": text})
        self._running.ask(list(self.messages), self.limit.value(), self.temperature.value())

    def _finish(self, reply: Reply | None) -> None:
        if reply is None:
            unanswered = self.messages.pop()["content"]
            self.input.setText(self.input.text() or unanswered)
            return
        self.messages.append({"role": "assistant", "content": reply.text})
        self.speed.setText(
            f"{reply.speed:.1f} tokens/s · {plural(reply.tokens, 'token')} · "
            f"prompt {reply.prompt_speed:.0f} tokens/s"
        )
