"""The installation of a release of llama.cpp. It goes on when its dialog is closed."""

import threading
from functools import partial

from PySide6.QtCore import QObject, QTimer, Signal

from layerdeck.base.errors import CancelledError
from layerdeck.workflows.releases import install_release
from layerdeck_gui.common.tasks import Tasks

_REFRESH_MS = 200


class Installer(QObject):
    changed = Signal()
    installed = Signal(object)  # the Outcome
    failed = Signal(str, object)  # the reason, and the back end that was asked for

    def __init__(self, tasks: Tasks) -> None:
        super().__init__()
        self._tasks = tasks
        self.busy = False
        self.progress = ("", 0, 0)  # what is going on, the bytes that are done, the bytes in all
        self.waiting = ""  # why nothing arrives just now
        self._stop = threading.Event()
        self._refresh = QTimer(self, interval=_REFRESH_MS)
        self._refresh.timeout.connect(self.changed)

    def start(self, backend: str | None = None) -> None:
        """Without a back end, the one that suits this computer."""
        if self.busy:
            return
        self.busy, self.progress, self.waiting = True, ("Starting", 0, 0), ""
        self._stop.clear()
        self._refresh.start()
        self.changed.emit()
        work = partial(install_release, backend, self._report, self._note_wait)
        self._tasks.run(
            work, self.installed.emit, lambda text: self.failed.emit(text, backend), self._ended
        )

    def stop(self) -> None:
        self._stop.set()

    def _report(self, text: str, done: int, total: int) -> None:
        self.progress = (text, done, total)
        if self._stop.is_set():
            raise CancelledError("Stopped.")

    def _note_wait(self, text: str) -> None:
        self.waiting = text

    def _ended(self) -> None:
        self.busy = False
        self._refresh.stop()
        self.changed.emit()
