"""The top of the start page: the user's hardware, and then a build that drives it."""

from collections.abc import Callable

from PySide6.QtWidgets import QWidget

from layerdeck.base.errors import InputError
from layerdeck.engine.builds.choice import TITLES, Advice, advise, this_computer
from layerdeck.engine.builds.find import known_paths
from layerdeck.hardware.machine import Machine
from layerdeck.workflows import own_computer
from layerdeck_gui.common.widgets import Button, Card, Label, column, row
from layerdeck_gui.dialogs.hardware import HardwareForm
from layerdeck_gui.state.app_state import AppState


class HardwareQuestion(Card):
    def __init__(self, state: AppState, keep: Callable[[Machine], object]) -> None:
        super().__init__()
        self._keep = keep
        self.form = HardwareForm(state.setup, state.tasks)
        self.problem = Label(tone="error", wrap=True)
        buttons = row(
            (self.problem, 1),
            Button("Skip", lambda: self._attempt(own_computer.stop_asking)),
            Button("This is my computer", self._confirm, "primary"),
        )
        heading = row(
            Label("What is your hardware?", "strong"),
            Label("This is what was found. Correct anything that is wrong.", "muted"),
            None,
            spacing=10,
        )
        self.setLayout(column(heading, self.form, buttons, margin=12))
        state.setup.when_ready(self.form.detect)

    def _confirm(self) -> None:
        if self.form.isEnabled():
            self._attempt(lambda: self._keep(self.form.machine()))

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except InputError as error:
            self.problem.setText(str(error))
        else:
            self.hide()


class BuildOffer(Card):
    """It shows until there is a build that can serve on this computer's best device."""

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self._state = state
        self._advice: Advice | None = None
        self.text = Label(tone="muted", wrap=True)
        self.install = Button("Install llama.cpp", state.installer.start)
        self.setLayout(row((self.text, 1), self.install, margin=12))
        self.hide()
        state.setup.build_changed.connect(self._show)
        state.installer.changed.connect(self._show)

    def look(self) -> None:
        def find_need() -> Advice | None:
            advice, build = advise(this_computer()), self._state.setup.build
            is_enough = build.can_serve and (advice.backend == "cpu" or build.devices())
            return None if known_paths() or is_enough else advice

        self._state.tasks.run(find_need, self._take, lambda _: None)

    def _take(self, advice: Advice | None) -> None:
        self._advice = advice
        if advice:
            self.text.setText(
                f"{advice.reason} To serve models, install llama.cpp's official release for "
                f"{TITLES[advice.backend]}. It is downloaded from GitHub."
            )
        self._show()

    def _show(self) -> None:
        self.setVisible(self._advice is not None and self._state.setup.build.is_built_in)
        self.install.setEnabled(not self._state.installer.busy)


class FirstSteps(QWidget):
    def __init__(self, state: AppState, keep: Callable[[Machine], object]) -> None:
        super().__init__()
        self.question = HardwareQuestion(state, keep) if own_computer.should_ask() else None
        self.offer = BuildOffer(state)
        self.setLayout(column(*filter(None, (self.question, self.offer)), spacing=8))
        state.setup.when_ready(self.offer.look)
