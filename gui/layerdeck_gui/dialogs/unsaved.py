"""The list of every unsaved plan. They stay until the user saves or discards them."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtWidgets import QListWidget, QWidget

from layerdeck.base.errors import InputError, os_reason
from layerdeck.base.units import plural
from layerdeck.workflows.autosave import Autosave, UnsavedPlan
from layerdeck_gui.common.widgets import Button, Label, named
from layerdeck_gui.dialogs.base import Dialog

_HINT = "Each stays until you save or discard it."


class UnsavedDialog(Dialog):
    def __init__(
        self, parent: QWidget, autosave: Autosave, open_plan: Callable[[str], object]
    ) -> None:
        super().__init__(parent, "Unsaved plans", "Open")
        self._autosave, self._open_plan = autosave, open_plan
        self._plans: list[UnsavedPlan] = []
        self.list = named(QListWidget(), "Unsaved plans")
        self.list.setSelectionMode(QListWidget.SelectionMode.ExtendedSelection)
        self.list.itemDoubleClicked.connect(self.confirm.click)
        self.cancel.setText("Close")
        discard = Button("Discard", lambda: self.attempt(self._discard))
        self.lay_out((self.list, 1), Label(_HINT, "muted"), buttons=(discard,))
        self.resize(520, 380)
        self._fill()
        self.list.setCurrentRow(0)

    def _fill(self) -> None:
        self._plans = self._autosave.found()
        self.list.clear()
        self.list.addItems([plan.title for plan in self._plans])

    def _selected(self) -> list[Path]:
        if not self.list.selectedIndexes():
            raise InputError("Select a plan first.")
        return [self._plans[index.row()].path for index in self.list.selectedIndexes()]

    def _discard(self) -> None:
        paths = self._selected()
        warning = f"Press Discard again to delete {plural(len(paths), 'plan')} for good."
        self.second_press.require(paths, warning)
        try:
            for path in paths:
                path.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"Can't delete {error.filename}: {os_reason(error)}.") from None
        finally:
            self._fill()

    def apply(self) -> bool:
        self._open_plan(str(self._selected()[0]))
        return True
