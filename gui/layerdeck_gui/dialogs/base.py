"""A dialog that shows its own errors and stays open until its input is good."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QWidget

from layerdeck.base.errors import InputError, LayerdeckError
from layerdeck_gui.common.widgets import Button, Label, Part, column, row


class SecondPress:
    """Whatever destroys other work takes two presses, with a warning after the first."""

    def __init__(self) -> None:
        self._warned_of: object = None

    def require(self, subject: object, warning: str) -> None:
        """Raises InputError, unless the press before this one was about the same subject."""
        warned_of, self._warned_of = self._warned_of, subject
        if warned_of != subject:
            raise InputError(warning)
        self._warned_of = None


class Dialog(QDialog):
    def __init__(self, parent: QWidget, title: str, confirm: str) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.problem = Label(tone="error", wrap=True)
        self.confirm = Button(confirm, self._try, "primary")
        self.cancel = Button("Cancel", self.reject)
        self.second_press = SecondPress()

    def lay_out(self, *parts: Part, buttons: tuple[Part, ...] = ()) -> None:
        footer = row(*buttons, None, self.cancel, self.confirm)
        self.setLayout(column(*parts, self.problem, footer, margin=14, spacing=8))
        self.confirm.setDefault(True)

    def apply(self) -> bool:
        """Do the dialog's job, and say whether it may close. An error keeps it open."""
        raise NotImplementedError

    def attempt(self, action: Callable[[], object]) -> None:
        try:
            self.problem.say("", "error")
            action()
        except LayerdeckError as error:
            self.problem.say(str(error), "error")

    def _try(self) -> None:
        self.attempt(lambda: self.accept() if self.apply() else None)
