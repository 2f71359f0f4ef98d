"""Text that comes into the window and goes out of it: import, dropped files and export."""

from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QApplication, QWidget

from layerdeck.base.files import read_text
from layerdeck.hardware.buffers import Buffer
from layerdeck.library.sources import is_plan_file
from layerdeck.model.shards import looks_like_gguf
from layerdeck.plan.rules import inspect_rules
from layerdeck.workflows.assemble import Assembled
from layerdeck_gui.dialogs.export import ExportDialog
from layerdeck_gui.dialogs.paste import PasteDialog
from layerdeck_gui.flows.files import Files
from layerdeck_gui.flows.machines import Machines
from layerdeck_gui.frame.workspace import Workspace
from layerdeck_gui.state.document import Document


class Exchange:
    def __init__(
        self,
        window: QWidget,
        document: Document,
        files: Files,
        machines: Machines,
        space: Workspace,
    ) -> None:
        self._window, self._document, self._space = window, document, space
        self._files, self._machines = files, machines

    def export(self) -> None:
        ExportDialog(self._window, self._document, self._machines.server).open()

    def paste(self) -> None:
        self.import_text(QApplication.clipboard().text())

    def import_text(self, text: str = "") -> None:
        dialog = PasteDialog(self._window, self._document, self._machines.current, text)
        dialog.imported.connect(self._adopt)
        dialog.log_read.connect(self._compare)
        dialog.open()

    def take_file(self, name: str) -> None:
        """Open a model or a plan, and import anything else."""

        def read() -> str | None:
            path = Path(name)
            return None if is_plan_file(name) or looks_like_gguf(path) else read_text(path)

        def show(text: str | None) -> None:
            (partial(self._files.open, name) if text is None else partial(self.import_text, text))()

        self._document.tasks.run(read, show)

    def _adopt(self, assembled: Assembled) -> None:
        document, plan, rules = self._document, assembled.plan, assembled.spec.overrides
        if document.is_open and document.plan.model == plan.model:
            document.edit(plan, "Import")
        else:
            self._files.adopt(plan, [])
        self._space.rules.show_source(plan, rules)
        if any(report.mistakes for report in inspect_rules(rules, plan.model)):
            self._space.show_tab("Rules")

    def _compare(self, buffers: tuple[Buffer, ...]) -> None:
        self._space.buffers.show_logged(buffers)
        self._space.show_tab("Memory")
