"""What is loaded, where other programs reach it, and whether the plan has moved on."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QApplication

from layerdeck.engine.builds.find import name_of
from layerdeck.formats.llamacpp.arguments import is_loopback
from layerdeck.serve.serving import exposure
from layerdeck_gui.common.theme import Theme
from layerdeck_gui.common.widgets import Button, Card, ElidedLabel, Label, column, holding, row
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.running import Running, State


class RunStatus(Card):
    install_requested = Signal()

    def __init__(self, document: Document, running: Running, theme: Theme) -> None:
        super().__init__()
        self._document, self._running = document, running
        self.loaded, self.details = ElidedLabel(tone="strong"), ElidedLabel(tone="muted")
        self.address = ElidedLabel(right=True)
        self.reach = ElidedLabel(tone="muted", right=True)
        self._copy = Button("", self._copy_address, "icon", "Copy the OpenAI-compatible address")
        self._install = Button("Install a release…", self.install_requested.emit)
        self.reload = Button(
            "Reload", running.start_requested.emit, hint="Load the plan as it is now"
        )
        self.outdated = holding(
            row((Label("The plan has changed since this was loaded.", "warning"), 1), self.reload)
        )
        facts = row(
            (column(self.loaded, self.details, spacing=1), 1),
            (column(self.address, self.reach, spacing=1), 1),
            self._copy.with_icon(theme, "content-copy"),
            self._install,
        )
        self.setLayout(column(facts, self.outdated, margin=10))
        running.state_changed.connect(self._show)
        document.plan_changed.connect(self._show_whether_outdated)
        self._show()

    def _copy_address(self) -> None:
        QApplication.clipboard().setText(self.address.text())

    def _show_whether_outdated(self) -> None:
        running = self._running
        is_loaded = running.state in (State.READY, State.REPLYING)
        self.outdated.setVisible(is_loaded and not running.runs(self._document.plan))

    def _show(self) -> None:
        running = self._running
        runner, build = running.runner, running.build
        address = runner.address if runner else ""
        self.address.setText(address)
        self._copy.setVisible(bool(address))
        self._install.setVisible(runner is not None and not build.can_serve)
        self._show_whether_outdated()
        if runner is None:
            self.loaded.setText("Nothing is loaded")
            self.details.setText("Run loads the plan, for chat and for other programs.")
            self.reach.setText("")
            return
        plan = runner.plan
        verb = "Loading " if running.state is State.LOADING else ""
        self.loaded.setText(f"{verb}{plan.model.name}")
        where = ", ".join((*plan.devices, "CPU"))
        engine = name_of(build.path) or "built-in engine"
        self.details.setText(f"{plan.context:,} tokens · {where} · {engine}")
        self._show_reach(address)

    def _show_reach(self, address: str) -> None:
        running = self._running
        if not running.build.can_serve:
            self.reach.say("This engine can chat, but can't serve other programs.", "warning")
        elif not address or running.served_plan is None:
            self.reach.setText("")
        elif warning := exposure(running.served_plan, running.build.dialect):
            self.reach.say(warning, "warning")
        elif is_loopback(host := running.served_plan.settings.host):
            self.reach.say("OpenAI-compatible, for this computer only", "muted")
        else:
            self.reach.say(f"OpenAI-compatible, open on {host} with a key", "muted")
