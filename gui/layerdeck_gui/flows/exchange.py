"""Text that comes into the window and goes out of it: import, dropped files and export."""

from pathlib import Path

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QApplication, QWidget

from layerdeck.base.files import read_text
from layerdeck.library.sources import is_plan_file
from layerdeck.model.shards import looks_like_gguf
from layerdeck.workflows.assemble import Assembled
from layerdeck_gui.common.tasks import Tasks
from layerdeck_gui.dialogs.export import ExportDialog
from layerdeck_gui.dialogs.paste import PasteDialog
from layerdeck_gui.flows.files import Files
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.messages import Messages
from layerdeck_gui.state.setup import Setup


class Exchange(QObject):
    rules_imported = Signal(object, object)  # the plan, and its rules as they were written
    log_imported = Signal(object)  # its buffers

    def __init__(
        self,
        window: QWidget,
        document: Document,
        setup: Setup,
        files: Files,
        tasks: Tasks,
        messages: Messages,
    ) -> None:
        super().__init__(window)
        self._window, self._document, self._setup = window, document, setup
        self._files, self._tasks, self._messages = files, tasks, messages

    def export(self) -> None:
        ExportDialog(self._window, self._document, self._setup, self._tasks, self._messages).open()

    def paste(self) -> None:
        self.import_text(QApplication.clipboard().text())

    def import_text(self, text: str = "") -> None:
        dialog = PasteDialog(self._window, self._document, self._setup, self._tasks, text)
        dialog.imported.connect(self._adopt)
        dialog.log_read.connect(self.log_imported)
        dialog.open()

    def take_file(self, name: str) -> None:
        """Open a model or a plan, and import anything else."""

        def read() -> str | None:
            path = Path(name)
            return None if is_plan_file(name) or looks_like_gguf(path) else read_text(path)

        def show(text: str | None) -> None:
            if text is None:
                self._files.open(name)
            else:
                self.import_text(text)

        self._tasks.run(read, show)

    def _adopt(self, assembled: Assembled) -> None:
        document, plan, rules = self._document, assembled.plan, assembled.spec.overrides
        if document.is_open and document.plan.model == plan.model:
            document.edit(plan, "Import")
        else:
            self._files.adopt(plan, [])
        self.rules_imported.emit(plan, rules)
