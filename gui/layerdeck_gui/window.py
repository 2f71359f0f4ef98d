"""The main window. It makes the parts and hands each its collaborators."""

from PySide6.QtCore import QByteArray, QObject, QSettings, QSize, Qt
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QMainWindow, QSplitter, QStackedWidget

from layerdeck.base.files import data_dir
from layerdeck_gui.common.tasks import Tasks
from layerdeck_gui.common.theme import Theme
from layerdeck_gui.common.widgets import column, holding
from layerdeck_gui.flows.downloading import Downloading
from layerdeck_gui.flows.exchange import Exchange
from layerdeck_gui.flows.files import Files
from layerdeck_gui.flows.fitting import Fitting
from layerdeck_gui.flows.launching import Launcher
from layerdeck_gui.flows.machines import Machines
from layerdeck_gui.frame.banner import Banner
from layerdeck_gui.frame.menus import Menus
from layerdeck_gui.frame.start import StartPage
from layerdeck_gui.frame.workspace import Workspace, splitter
from layerdeck_gui.library.panel import LibraryPanel
from layerdeck_gui.library.sidebar import LIBRARY_WIDTH, Sidebar
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.running import Running

_LINKS_ON_START_PAGE = 4
_ROOMY = QSize(1600, 980)


class Window(QMainWindow):
    def __init__(self) -> None:
        super().__init__()
        self._layout = QSettings(str(data_dir() / "window.ini"), QSettings.Format.IniFormat, self)
        self.theme = Theme(str(self._layout.value("theme", "system")))
        self.tasks = Tasks()
        self.document = Document(self.tasks)
        self.running = Running(self.tasks)
        self.banner = Banner(self, self.theme)
        self.machines = Machines(self, self.document, self.running)
        self.files = Files(self, self.document, self.machines)
        self.launcher = Launcher(
            self.document, self.running, self.machines, self.files, self.banner
        )
        self.downloading = Downloading(self, self.document, self.machines, self.files, self.banner)
        self.fitting = Fitting(self.document, self.banner)
        self.start = StartPage(self.theme, lambda: self.files.earlier_work()[:_LINKS_ON_START_PAGE])
        self.workspace = Workspace(self.document, self.running, self.theme)
        self.exchange = Exchange(self, self.document, self.files, self.machines, self.workspace)
        self._pages = QStackedWidget()
        self._pages.addWidget(self.start)
        self._pages.addWidget(self.workspace)
        self.library = LibraryPanel(self.document, self.files, self.machines, self.theme)
        widths = (self.library, LIBRARY_WIDTH), (self._pages, _ROOMY.width() - LIBRARY_WIDTH)
        sides = splitter("library-split", False, *widths)
        self.setCentralWidget(holding(column(sides, margin=8)))
        self.sidebar = Sidebar(self.library, self.document, self.banner, self._layout)
        self.menus = Menus(self)
        for part in vars(self).values():
            # Connections keep these alive out of Python's sight, so the window must own them.
            if isinstance(part, QObject) and part.parent() is None:
                part.setParent(self)
        self.setAcceptDrops(True)
        self._wire()
        self._restore()
        self._show_title()
        self.tasks.run(self.document.sizer.dry_runner.worker)

    def _wire(self) -> None:
        header = self.workspace.header
        self.document.said.connect(self.banner.say)
        self.tasks.failed.connect(self._show_error)
        self.running.failed.connect(self._show_error)
        self.document.model_changed.connect(lambda: self._pages.setCurrentWidget(self.workspace))
        self.document.plan_changed.connect(self._show_title)
        self.files.saved.connect(self._show_title)
        self.files.asked.connect(lambda text, offers: self.banner.say("warning", text, offers))
        self.start.chosen.connect(self.files.open)
        self.library.hub_requested.connect(self.downloading.browse)
        self.downloading.finished.connect(self.library.rescan)
        self.start.hub.clicked.connect(self.downloading.browse)
        self.launcher.download_requested.connect(self.downloading.start)
        self.start.open.clicked.connect(self.files.ask_and_open)
        self.workspace.lanes.change_requested.connect(self.machines.change_device)
        header.fit.clicked.connect(lambda: self.fitting.fit())
        self.workspace.notes.fit_requested.connect(lambda: self.fitting.fit())
        self.fitting.fill_menu(header.fit_menu)
        self.fitting.busy_changed.connect(header.show_fitting)
        self.machines.attach(header.machine_menu)
        header.export.clicked.connect(self.exchange.export)
        self.start.paste.clicked.connect(lambda: self.exchange.import_text())

    def _show_error(self, text: str) -> None:
        self.banner.say("error", text)

    def _show_title(self) -> None:
        document = self.document
        name = (
            document.path.name if document.path else document.is_open and document.plan.model.name
        )
        self.setWindowTitle(
            f"{name}{' •' * document.modified} – Layerdeck" if name else "Layerdeck"
        )

    def _restore(self) -> None:
        room = self.screen().availableSize()
        self.resize(room.boundedTo(_ROOMY))
        if room.boundedTo(_ROOMY) != _ROOMY:
            self.setWindowState(Qt.WindowState.WindowMaximized)
        restorers = {s.objectName(): s.restoreState for s in self.findChildren(QSplitter)}
        for key, restore in (restorers | {"geometry": self.restoreGeometry}).items():
            if isinstance(state := self._layout.value(key), QByteArray):
                restore(state)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(event.mimeData().hasUrls() or event.mimeData().hasText())

    def dropEvent(self, event: QDropEvent) -> None:
        if files := [url.toLocalFile() for url in event.mimeData().urls() if url.isLocalFile()]:
            self.exchange.take_file(files[0])
        else:
            self.exchange.import_text(event.mimeData().text())

    def closeEvent(self, event: QCloseEvent) -> None:
        if not self.files.may_leave(self.close):
            event.ignore()
            return
        self._layout.setValue("theme", self.theme.mode)
        self._layout.setValue("geometry", self.saveGeometry())
        for split in self.findChildren(QSplitter) if self.document.is_open else ():
            self._layout.setValue(split.objectName(), split.saveState())
        self._layout.sync()
        self.workspace.benchmarks.stop()
        self.downloading.stop()
        self.running.stop(wait=True)
        self.document.close()
        self.tasks.close()
