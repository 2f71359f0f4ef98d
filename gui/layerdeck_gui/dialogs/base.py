"""A dialog that shows its own errors and stays open until its input is good."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QWidget

from layerdeck.base.errors import LayerdeckError
from layerdeck_gui.common.widgets import Button, Label, Part, column, row


class Dialog(QDialog):
    def __init__(self, parent: QWidget, title: str, confirm: str) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.problem = Label(tone="error", wrap=True)
        self.confirm = Button(confirm, self._try, "primary")
        self.cancel = Button("Cancel", self.reject)

    def lay_out(self, *parts: Part, buttons: tuple[Part, ...] = ()) -> None:
        footer = row(*buttons, None, self.cancel, self.confirm)
        self.setLayout(column(*parts, self.problem, footer, margin=14, spacing=8))
        self.confirm.setDefault(True)

    def apply(self) -> bool:
        """Do the dialog's job, and say whether it may close. An error keeps it open."""
        raise NotImplementedError

    def _try(self) -> None:
        try:
            self.problem.say("", "error")
            if self.apply():
                self.accept()
        except LayerdeckError as error:
            self.problem.setText(str(error))
