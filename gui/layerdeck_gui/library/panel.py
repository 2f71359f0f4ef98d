"""The library panel: search, sort, open, reveal and trash."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QPoint, Qt, QUrl, Signal
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QFileDialog, QListView, QMenu, QMessageBox

from layerdeck.base.units import format_size, plural
from layerdeck.hardware.machine import Machine
from layerdeck.library.local import places
from layerdeck.library.local.entries import ORDERS, Entry
from layerdeck.library.local.scan import Library, scan
from layerdeck.library.local.trash import check_trashable, move_to_trash
from layerdeck.workflows.own_computer import summary
from layerdeck_gui.common.tasks import Latest, Tasks
from layerdeck_gui.common.theme import Theme
from layerdeck_gui.common.widgets import (
    Button,
    Card,
    ElidedLabel,
    Label,
    column,
    menu_text,
    named,
    row,
    search_box,
)
from layerdeck_gui.flows.files import Files
from layerdeck_gui.flows.moved_models import MissingModel, missing_models
from layerdeck_gui.library.details import Details
from layerdeck_gui.library.rows import RowPainter, Rows
from layerdeck_gui.state.messages import Messages
from layerdeck_gui.state.setup import Setup

_EMPTY = (
    "No models yet.\n\nAdd the folder that holds your GGUF files, or find one on Hugging Face.\n\n"
    "Models of LM Studio, Ollama, llama.cpp, Jan and GPT4All appear by themselves."
)


class LibraryPanel(Card):
    hub_requested = Signal()

    def __init__(
        self, setup: Setup, files: Files, tasks: Tasks, messages: Messages, theme: Theme
    ) -> None:
        super().__init__()
        self._tasks, self._files, self._setup = tasks, files, setup
        self._messages = messages
        self._scanning, self._detecting = Latest(self._tasks), Latest(self._tasks)
        self._order, self._busy = "name", False
        self.library = Library([], [])
        self.rows = Rows()
        self.list = named(QListView(), "Models")
        self.list.setModel(self.rows)
        self.list.setItemDelegate(RowPainter(self.rows, theme, files.open))
        self.list.setEditTriggers(QListView.EditTrigger.NoEditTriggers)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.search = search_box("Search models")
        self.empty = Label(tone="muted", wrap=True)
        self.empty.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.summary, self.absent = ElidedLabel(tone="muted"), ElidedLabel(tone="warning")
        self.basis = ElidedLabel(tone="muted")
        self._finding_missing = Latest(tasks)
        self.locate = Button("", look="link", hint="Models that have plans or a chat, and are gone")
        self.locate.setMenu(QMenu(self.locate))
        self.locate.hide()
        self.details = Details(theme)
        self.menu = QMenu(self)
        more = Button("", look="icon", hint="Sort and folders").with_icon(theme, "dots-vertical")
        more.setMenu(self.menu)
        again = Button("", self.rescan, "icon", "Scan again").with_icon(theme, "refresh")
        add = Button("Add a folder…", self._ask_for_folder, "link")
        self.hub = Button("From Hugging Face…", self.hub_requested.emit, "link")
        self.setLayout(
            column(
                row(Label("Library", "heading"), None, again, more, spacing=0),
                self.search,
                (self.list, 1),
                (self.empty, 1),
                self.summary,
                self.basis,
                self.absent,
                self.locate.with_icon(theme, "file-find-outline"),
                self.details,
                add.with_icon(theme, "folder-plus-outline"),
                self.hub.with_icon(theme, "cloud-download-outline"),
                margin=8,
                spacing=4,
            )
        )
        self.setMinimumWidth(200)
        self._wire()
        self.rescan()

    def _wire(self) -> None:
        self.menu.aboutToShow.connect(self._fill_menu)
        self.search.textChanged.connect(self._refresh)
        self.list.activated.connect(lambda: self._with_selected(self._open))
        self.list.customContextMenuRequested.connect(self._show_entry_menu)
        self.list.selectionModel().currentChanged.connect(self._describe)
        self.details.open.clicked.connect(lambda: self._with_selected(self._open))
        self.details.reveal.clicked.connect(lambda: self._with_selected(self._reveal))
        self.details.trash.clicked.connect(lambda: self._with_selected(self._ask_to_trash))
        self._files.recorded.connect(self.rescan)
        self._files.locating.relocated.connect(self.rescan)
        self._setup.machine_changed.connect(self._find_machine)
        self._setup.build_changed.connect(self._find_machine)

    @property
    def selected(self) -> Entry | None:
        index = self.list.currentIndex()
        return self.rows.entries[index.row()] if index.isValid() else None

    def rescan(self) -> None:
        """Look through the folders again, in the background."""
        self._busy = True
        self._refresh()
        progress = partial(self._tasks.post, self._show_progress)
        self._scanning.submit(lambda check: scan(check, progress), self._show_scan, self._failed)
        self._finding_missing.submit(lambda _: missing_models(), self._show_missing)

    def _show_missing(self, missing: list[MissingModel]) -> None:
        self.locate.setText(f"Locate {plural(len(missing), 'missing model')}")
        self.locate.setVisible(bool(missing))
        menu = self.locate.menu()
        menu.clear()
        for one in missing:
            menu.addAction(menu_text(f"{one.path}…"), partial(self._files.locating.ask, one))

    def add_folder(self, folder: str | Path) -> None:
        self._then_rescan(partial(places.add_folder, folder))

    def _then_rescan(self, work: Callable[[], None]) -> None:
        self._tasks.run(work, on_end=self.rescan)

    def _ask_for_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Add a folder of models"):
            self.add_folder(folder)

    def _failed(self, text: str) -> None:
        self._show_scan(self.library)
        self._messages.error(text)

    def _show_progress(self, entries: list[Entry]) -> None:
        if len(entries) > len(self.library.entries):  # a rescan never empties the list
            self._show(self.library._replace(entries=entries))

    def _show_scan(self, library: Library) -> None:
        self._busy = False
        self._show(library)

    def _show(self, library: Library) -> None:
        self.library = library
        self._refresh()
        if not self._detecting.busy:
            self._find_machine()

    def _find_machine(self) -> None:
        if self.library.entries:
            # Opening a model reports a failed detection; here the verdicts just stay away.
            self._detecting.submit(lambda _: self._setup.machine(), self._judge, lambda _: None)

    def _judge(self, machine: Machine) -> None:
        self.rows.machine = machine
        self.list.viewport().update()
        self._refresh()

    def _refresh(self) -> None:
        everything, absent = self.library.entries, self.library.absent_folders
        search, selected = self.search.text(), self.selected
        shown = sorted((e for e in everything if e.matches(search)), key=ORDERS[self._order])
        if shown != self.rows.entries:
            scrolled = self.list.verticalScrollBar().value()
            # Asking Python for each row's height is slow, and only plans make them differ.
            self.list.setUniformItemSizes(not any(entry.plans for entry in shown))
            self.rows.show(shown)
            paths = [entry.path for entry in shown] if selected else []
            if selected and selected.path in paths:
                self.list.setCurrentIndex(self.rows.index(paths.index(selected.path)))
            self.list.verticalScrollBar().setValue(scrolled)
        self._describe()
        self.list.setVisible(bool(shown))
        self.search.setVisible(bool(everything))
        self.empty.setVisible(not shown)
        nothing = "Looking for models…" if self._busy else _EMPTY
        self.empty.say("No model matches." if everything else nothing)
        state = "scanning…" if self._busy else "fit by weights"
        machine = self.rows.machine
        self.basis.say(f"on {summary(machine)}" if machine else "")
        self.basis.setVisible(bool(shown and machine))
        self.summary.say(f"{plural(len(shown), 'model')} · {state}")
        self.summary.setVisible(bool(shown))
        self.absent.say(f"Can't reach {', '.join(map(str, absent))}")
        self.absent.setVisible(bool(absent))

    def _describe(self) -> None:
        self.details.describe(self.selected)

    def _sort(self, order: str) -> None:
        self._order = order
        self._refresh()

    def _fill_menu(self) -> None:
        self.menu.clear()
        for order in ORDERS:
            action = self.menu.addAction(f"Sort by {order}", partial(self._sort, order))
            action.setCheckable(True)
            action.setChecked(order == self._order)
        self.menu.addSeparator()
        self.menu.addAction("&Add a folder…", self._ask_for_folder)
        for folder in places.user_folders():
            remove = partial(self._then_rescan, partial(places.remove_folder, folder))
            self.menu.addAction(menu_text(f"Stop looking in {folder}"), remove)

    def _show_entry_menu(self, point: QPoint) -> None:
        if entry := self.selected:
            menu = QMenu(self)
            menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            menu.addAction("&Open", partial(self._open, entry))
            for plan in entry.plans:
                menu.addAction(menu_text(f"Open {plan.name}"), partial(self._files.open, str(plan)))
            menu.addAction("&Reveal in folder", partial(self._reveal, entry))
            trash = menu.addAction("Move to the &trash…", partial(self._ask_to_trash, entry))
            trash.setEnabled(not entry.app)
            menu.popup(self.list.viewport().mapToGlobal(point))

    def _with_selected(self, action: Callable[[Entry], None]) -> None:
        if entry := self.selected:
            action(entry)

    def _open(self, entry: Entry) -> None:
        self._files.open(str(entry.path))

    def _reveal(self, entry: Entry) -> None:
        if not QDesktopServices.openUrl(QUrl.fromLocalFile(entry.path.parent)):
            self._messages.error(f"No file manager could show {entry.path.parent}.")

    def _ask_to_trash(self, entry: Entry) -> None:
        self._tasks.run(partial(check_trashable, entry), lambda _: self._confirm_trash(entry))

    def _confirm_trash(self, entry: Entry) -> None:
        box = QMessageBox(self)
        box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setWindowTitle("Move to the trash")
        what = f"{plural(len(entry.files), 'file')}, {format_size(entry.nbytes)}"
        box.setText(f"Move {entry.name} to the trash?\n\n{what}, in {entry.path.parent}")
        move = box.addButton("Move to the trash", QMessageBox.ButtonRole.DestructiveRole)
        box.setDefaultButton(box.addButton(QMessageBox.StandardButton.Cancel))
        move.clicked.connect(lambda: self._then_rescan(partial(move_to_trash, entry)))
        box.open()
