"""Warnings about the plan, each with its fix."""

from functools import partial

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QLabel, QWidget

from layerdeck.memory.figures import Verdict
from layerdeck.memory.notes import Note
from layerdeck.memory.verdict import verdict_sentence
from layerdeck.workflows.notes import ambient_notes, plan_notes
from layerdeck_gui.common.theme import LEVEL_ICONS, Theme
from layerdeck_gui.common.widgets import Button, Card, Label, clear, column, holding, row, scrolling
from layerdeck_gui.state.document import Document

_DELAY_MS = 80


class NotesPanel(Card):
    fit_requested = Signal()

    def __init__(self, document: Document, theme: Theme) -> None:
        super().__init__()
        self._document, self._theme = document, theme
        self._ambient = ambient_notes()
        self.notes: list[Note] = []
        self._shown: object = None
        self._list = column(spacing=8)
        self.setLayout(column(Label("Notes", "heading"), scrolling(holding(self._list)), margin=10))
        # The gauges follow the mouse; rebuilding these widgets can wait until it pauses.
        self._timer = QTimer(self, singleShot=True, interval=_DELAY_MS)
        self._timer.timeout.connect(self._show_notes)
        document.figures_changed.connect(self._timer.start)
        theme.changed.connect(self._timer.start)

    def _entry(self, level: str, text: str, *more: QWidget) -> None:
        icon = QLabel()
        icon.setPixmap(self._theme.icon(*LEVEL_ICONS[level]).pixmap(16, 16))
        icon.setAlignment(Qt.AlignmentFlag.AlignTop)
        icon.setAccessibleName(level)
        label = Label(text, wrap=True)
        label.setMinimumWidth(60)
        self._list.addLayout(row(icon, (column(label, *more, spacing=1), 1)))

    def _apply(self, label: str, position: int) -> None:
        note = self.notes[position]
        if note.fix:
            self._document.attempt(note.fix, label)
        else:
            self.fit_requested.emit()

    def _show_notes(self) -> None:
        if not self._document.is_open:
            return
        figures = self._document.figures
        self.notes = [*plan_notes(figures), *self._ambient]
        verdict = Verdict.UNKNOWN if self._document.is_waiting else figures.verdict
        self.notes += (Note("info", f"{caveat}.") for caveat in figures.caveats)
        if self._shown == (self.notes, verdict, self._theme.name):
            return
        self._shown = (self.notes, verdict, self._theme.name)
        clear(self._list)
        if verdict is Verdict.FITS:
            self._entry("good", verdict_sentence(figures))
        elif figures.verdict is Verdict.UNKNOWN and figures.unsized:
            self._entry("warning", "Whether this plan fits is unknown:")
        for position, note in enumerate(self.notes):
            apply = partial(self._apply, note.fix_label, position)
            fix = [Button(note.fix_label, apply, "link")] if note.fix_label else []
            self._entry(note.level, note.text, *fix)
        self._list.addStretch(1)
