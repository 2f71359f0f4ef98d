"""The model's name and facts, how sure the figures are, and the main buttons."""

from PySide6.QtWidgets import QMenu, QProgressBar, QWidget

from layerdeck.model.summary import model_facts
from layerdeck_gui.common.theme import Theme
from layerdeck_gui.common.widgets import (
    Button,
    ElidedLabel,
    Label,
    column,
    menu_text,
    named,
    row,
    tip,
)
from layerdeck_gui.frame.build_button import BuildButton
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.running import Running, State
from layerdeck_gui.state.setup import Setup

_CERTAINTY = {
    "instant": "Weights by arithmetic, with the last known context and compute.",
    "confirmed": "The engine's own dry run of this very plan.",
    "live": "This plan is running; the Memory tab has its measured buffers beside these.",
}
_RUN_LOOKS = {
    State.IDLE: ("Run", "play"),
    State.LOADING: ("Cancel", "close"),
    State.READY: ("Unload", "stop"),
    State.REPLYING: ("Unload", "stop"),
}


class Header(QWidget):
    def __init__(self, document: Document, setup: Setup, running: Running, theme: Theme) -> None:
        super().__init__()
        self._document, self._running, self._theme = document, running, theme
        self.title, self.facts = ElidedLabel(tone="title"), ElidedLabel(tone="muted")
        self.certainty = Label()
        self.certainty.setMinimumWidth(self.fontMetrics().horizontalAdvance("● confirmed") + 4)
        self.machine_menu = QMenu(self)
        self.machine = Button("Machine", look="menu", hint="Choose or edit the machine")
        self.machine.setMenu(self.machine_menu)
        self.build_menu = QMenu(self)
        self.build = BuildButton(setup, self.build_menu, theme)
        self.export = Button("Export…", hint="Take the plan to your own runner (Ctrl+E)")
        self.run = Button("Run", running.toggle, "primary", "Load the plan and chat (Ctrl+R)")
        self.progress = named(QProgressBar(maximum=1000, textVisible=False), "Loading")
        self.progress.setFixedWidth(110)
        self.fit = Button(
            "Fit", hint="Find the fastest placement that fits, around your pins (Ctrl+F)"
        )
        self.fit_menu = QMenu(self)
        goals = Button("", look="icon", hint="Other goals for Fit").with_icon(theme, "chevron-down")
        goals.setMenu(self.fit_menu)
        fitting = row(self.fit.with_icon(theme, "auto-fix"), goals, spacing=0)
        self.buttons = row(
            self.machine.with_icon(theme, "desktop-tower"),
            self.build,
            fitting,
            self.run,
            self.export,
        )
        names = column(self.title, self.facts, spacing=0)
        self.setLayout(row((names, 1), self.progress, self.certainty, self.buttons, spacing=10))
        document.model_changed.connect(self._show_model)
        document.figures_changed.connect(self._show)
        running.state_changed.connect(self._show_state)
        running.progressed.connect(lambda fraction: self.progress.setValue(int(fraction * 1000)))
        self._show_state()

    def _show_model(self) -> None:
        model = self._document.plan.model
        self.title.setText(model.name)
        self.facts.setText("  ·  ".join(model_facts(model)))

    def _show(self) -> None:
        plan = self._document.plan
        self.machine.setText(menu_text(plan.machine.name[:24] or "Machine"))
        word = "live" if self._running.runs(plan) else self._document.figures.certainty.value
        sure = word != "instant"
        self.certainty.say(f"{'●' if sure else '○'} {word}", "good" if sure else "muted")
        self.certainty.setToolTip(tip(_CERTAINTY[word]))

    def show_fitting(self, busy: bool) -> None:
        self.fit.setText("Fitting…" if busy else "Fit")

    def _show_state(self) -> None:
        text, icon = _RUN_LOOKS[self._running.state]
        self.run.with_icon(self._theme, icon).setText(text)
        self.progress.setVisible(self._running.state is State.LOADING)
        if self._document.is_open:
            self._show()
