"""The quant picker: a repository's models, with the fit and speed of each on this machine."""

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLineEdit, QTreeWidgetItem, QWidget

from layerdeck.base.errors import InputError
from layerdeck.base.units import format_size
from layerdeck.library.hub.client import use_token
from layerdeck.library.hub.names import parse_address
from layerdeck.library.hub.quants import Quant, list_quants, open_quant
from layerdeck.workflows.outlook import Outlook, outlook
from layerdeck_gui.common.tasks import Latest, Tasks
from layerdeck_gui.common.widgets import Button, Label, line_edit, row, table, tip
from layerdeck_gui.dialogs.base import Dialog
from layerdeck_gui.state.setup import Setup

FIT, SPEED = 2, 3


class HubDialog(Dialog):
    open_requested = Signal(str)
    download_requested = Signal(str)

    def __init__(self, parent: QWidget, setup: Setup, tasks: Tasks) -> None:
        super().__init__(parent, "Open from Hugging Face", "Plan without downloading")
        self._sizer, self._machine = setup.sizer, setup.machine
        self._work = Latest(tasks)
        self._quants: list[Quant] = []
        self._waiting: list[int] = []
        self.address = line_edit("Repository", "OWNER/REPO, or a huggingface.co link")
        self.token = line_edit("Token", "Token for a gated repository (optional; it is not saved)")
        self.token.setEchoMode(QLineEdit.EchoMode.Password)
        self.table = table("Quants", ("Quant", "Size", "Fit", "Speed"), FIT)
        self.status = Label("Only headers are read until you download.", "muted", wrap=True)
        self._look_up = Button("List quants", self.look_up)
        self._download = Button("Download", self._ask_to_download)
        self.lay_out(
            row((self.address, 1), self._look_up),
            self.token,
            (self.table, 1),
            self.status,
            buttons=(self._download,),
        )
        self.resize(820, 480)
        for edit in (self.address, self.token):
            edit.textEdited.connect(self._clear)
        self.table.itemDoubleClicked.connect(self.confirm.click)
        self.finished.connect(self._work.cancel)
        self._clear()

    def _offer(self, listed: bool) -> None:
        self.confirm.setEnabled(listed)
        self._download.setEnabled(listed)
        (self.confirm if listed else self._look_up).setDefault(True)

    def _clear(self) -> None:
        self._work.cancel()
        self.table.clear()
        self.problem.setText("")
        self.status.setText("Only headers are read until you download.")
        self._offer(listed=False)

    def look_up(self) -> None:
        self._clear()
        text = self.address.text()
        if self.token.isModified():
            use_token(self.token.text())
        self.status.setText("Asking the hub…")
        self._work.submit(lambda _: list_quants(parse_address(text)), self._list, self._fail)

    def _fail(self, text: str) -> None:
        self._clear()
        self.problem.setText(text)

    def _list(self, listing: tuple[list[Quant], Quant | None]) -> None:
        self._quants, meant = listing
        items = [QTreeWidgetItem([q.label, format_size(q.size), "…"]) for q in self._quants]
        self.table.addTopLevelItems(items)
        self.table.setCurrentItem(items[self._quants.index(meant) if meant else 0])
        self._offer(listed=True)
        self._waiting = list(range(len(items)))
        self._assess_next()

    def _assess_next(self) -> None:
        if not self._waiting:
            self.status.setText("Each quant is fitted for generation speed on the current machine.")
            return
        selected = self.table.currentIndex().row()
        position = selected if selected in self._waiting else self._waiting[0]
        self._waiting.remove(position)
        quant = self._quants[position]
        self.status.setText(f"Working out {quant.label}…")
        self._work.submit(
            lambda check: outlook(self._sizer, open_quant(quant), self._machine(), check),
            partial(self._show, position),
            partial(self._show_failure, position),
        )

    def _show_failure(self, position: int, text: str) -> None:
        self.problem.setText(text)
        self._show(position, Outlook(text, None))

    def _show(self, position: int, found: Outlook) -> None:
        if item := self.table.topLevelItem(position):
            item.setText(FIT, found.verdict)
            item.setToolTip(FIT, tip(found.verdict))
            item.setText(SPEED, str(found.speed or ""))
        self._assess_next()

    def _source(self) -> str:
        if (position := self.table.currentIndex().row()) < 0:
            raise InputError("Choose a quant first.")
        return str(self._quants[position].address)

    def _ask_to_download(self) -> None:
        self.download_requested.emit(self._source())
        self.accept()

    def apply(self) -> bool:
        self.open_requested.emit(self._source())
        return True
