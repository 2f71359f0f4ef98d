"""Text that comes into the window and goes out of it: import, dropped files and export."""

from pathlib import Path

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QApplication, QWidget

from layerdeck.explain.explanation import Explanation
from layerdeck.explain.pasting import read_dropped
from layerdeck.library.sources import is_plan_file
from layerdeck.model.shards import looks_like_gguf
from layerdeck.plan.plan import Plan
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
        dialog.rebuilt.connect(self._take)
        dialog.remedied.connect(self._take_remedy)
        dialog.log_read.connect(self.log_imported)
        dialog.open()

    def take_file(self, name: str) -> None:
        """Open a model or a plan, and import anything else."""

        def read() -> str | None:
            path = Path(name)
            return None if is_plan_file(name) or looks_like_gguf(path) else read_dropped(path)

        def show(text: str | None) -> None:
            if text is None:
                self._files.open(name)
            else:
                self.import_text(text)

        self._tasks.run(read, show)

    def _take(self, plan: Plan) -> None:
        document = self._document
        if document.is_open and document.plan.model == plan.model:
            document.edit(plan, "Import")
        else:
            self._files.adopt(plan, [])

    def _take_remedy(self, explanation: Explanation) -> None:
        plan, remedy = explanation.changed_plan, explanation.remedy
        assert plan and remedy
        self._take(plan)
        if self._document.plan == plan:  # It isn't while unsaved work stands in the way.
            self._messages.say(remedy.level, remedy.text)

    def _adopt(self, assembled: Assembled) -> None:
        self._take(assembled.plan)
        self.rules_imported.emit(assembled.plan, assembled.spec.overrides)
