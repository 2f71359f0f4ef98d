"""When the library shows, and what it offers once a model is open."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QSettings
from PySide6.QtGui import QAction, QKeySequence

from layerdeck.library.local.scan import projector_beside
from layerdeck_gui.common.tasks import Latest, Tasks
from layerdeck_gui.library.panel import LibraryPanel
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.messages import Messages, Offer

LIBRARY_WIDTH = 230
_ROOM_FOR_BOTH = 1500


class Sidebar:
    def __init__(
        self,
        panel: LibraryPanel,
        document: Document,
        tasks: Tasks,
        messages: Messages,
        layout: QSettings,
    ) -> None:
        self._panel, self._document, self._layout = panel, document, layout
        self._messages, self._looking = messages, Latest(tasks)
        self.toggle = QAction("&Library", panel.window(), checkable=True)
        self.toggle.setShortcut(QKeySequence("Ctrl+L"))
        self.toggle.triggered.connect(lambda: self._choose(self.toggle.isChecked()))
        self._show(layout.value("library") != "hidden")
        document.model_changed.connect(self._make_room)
        document.model_changed.connect(self._look_for_projector)

    def _show(self, shown: bool) -> None:
        self._panel.setVisible(shown)
        self.toggle.setChecked(shown)

    def _choose(self, shown: bool) -> None:
        self._layout.setValue("library", "shown" if shown else "hidden")
        self._show(shown)

    def _make_room(self) -> None:
        narrow = self._panel.window().width() < _ROOM_FOR_BOTH
        if narrow and self._layout.value("library") != "shown":
            self._show(False)

    def _look_for_projector(self) -> None:
        model, entries = self._document.plan.model, self._panel.library.entries

        def look(_check: object) -> Path | None:
            listed = next((entry for entry in entries if str(entry.path) == model.path), None)
            if listed or not model.files:
                return listed.projector if listed else None
            return projector_beside(Path(model.files[0]))

        self._looking.submit(look, self._offer_projector, lambda _: None)

    def _offer_projector(self, projector: Path | None) -> None:
        if projector and not self._document.plan.settings.projector and not self._messages.current:
            change = self._document.change_settings
            use = partial(change, "Use the projector", projector=str(projector))
            text = f"This model has a projector for images or sound: {projector.name}."
            self._messages.say("info", text, [Offer("Use the projector", use)])
