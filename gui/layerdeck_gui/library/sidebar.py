"""When the library shows, and what it offers once a model is open."""

from functools import partial

from PySide6.QtCore import QSettings
from PySide6.QtGui import QAction, QKeySequence

from layerdeck_gui.common.tasks import Tasks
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
        self._messages = messages
        self.toggle = QAction("&Library", panel.window(), checkable=True)
        self.toggle.setShortcut(QKeySequence("Ctrl+L"))
        self.toggle.triggered.connect(lambda: self._choose(self.toggle.isChecked()))
        self._show(layout.value("library") != "hidden")
        document.model_changed.connect(self._make_room)
        # Posted, so that it follows whatever the opening itself has to say.
        document.model_changed.connect(lambda: tasks.post(self._offer_projector))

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

    def _offer_projector(self) -> None:
        plan = self._document.plan
        if plan.settings.projector or self._messages.current:
            return
        for entry in self._panel.library.entries:
            if entry.projector and str(entry.path) == plan.model.path:
                change = self._document.change_settings
                use = partial(change, "Use the projector", projector=str(entry.projector))
                text = f"This model has a projector for images or sound: {entry.projector.name}."
                self._messages.say("info", text, [Offer("Use the projector", use)])
