"""The Build menu: which llama.cpp sizes and runs the plans. The machine stays as it is."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from PySide6.QtWidgets import QFileDialog, QMenu, QWidget

from layerdeck.engine.build import BUILT_IN, Build
from layerdeck.engine.builds.find import known_paths, name_of, open_build
from layerdeck.hardware.computers import MY_COMPUTER
from layerdeck.hardware.machine import Machine
from layerdeck.workflows import own_computer
from layerdeck.workflows.builds import describe_change
from layerdeck.workflows.releases import Outcome
from layerdeck_gui.common.tasks import Latest
from layerdeck_gui.common.widgets import menu_text
from layerdeck_gui.dialogs.builds import BuildsDialog
from layerdeck_gui.flows.machines import Machines
from layerdeck_gui.state.app_state import AppState
from layerdeck_gui.state.messages import Offer


class _Found(NamedTuple):
    build: Build
    here: Machine  # this computer, with the devices that the build can drive
    news: str


class Builds:
    def __init__(self, window: QWidget, state: AppState, machines: Machines, probe: Offer) -> None:
        self._window, self._state, self._machines = window, state, machines
        self._document, self._setup, self._messages = state.document, state.setup, state.messages
        self._asking, self._probe = Latest(state.tasks), probe
        state.installer.installed.connect(self._use_release)
        state.installer.failed.connect(self._offer_again)

    def manage(self) -> None:
        BuildsDialog(self._window, self._state, self.use).open()

    def offer_to_install(self) -> Offer:
        return Offer("Install llama.cpp", self._state.installer.start)

    def _use_release(self, outcome: Outcome) -> None:
        self.use(str(outcome.release.server), outcome.text)

    def _offer_again(self, text: str, backend: str | None) -> None:
        again = Offer("Try again", partial(self._state.installer.start, backend))
        self._messages.say("error", text, [again, Offer("Other builds…", self.manage)])

    def use(self, path: str, news: str = "") -> None:
        """The llama-server at this path or, without one, the built-in engine."""

        def find(_check: object) -> _Found:
            build = open_build(path)
            return _Found(build, build.runnable_machine(), news)

        self._asking.submit(find, self._switch)

    def _machine(self) -> Machine | None:
        return self._document.plan.machine if self._document.is_open else self._setup.own_machine

    def _switch(self, found: _Found) -> None:
        old = self._setup.sizer
        self._setup.use_build(found.build)
        machine = self._machine()
        if machine and (bound := own_computer.refreshed(machine, found.here)) != machine:
            self._machines.use(bound, "Use the build's devices")
        if not self._document.is_open:
            self._announce(found, "")
            return
        plan, new = self._document.plan, self._setup.sizer
        self._asking.submit(
            partial(describe_change, plan, old, new), partial(self._announce, found)
        )

    def _announce(self, found: _Found, change: str) -> None:
        title = name_of(found.build.path) or found.build.title
        text, offers = f"{found.news} Now using {title}. {change}".strip(), []
        machine, usable = self._machine(), found.here.default_order()
        if machine and (unlisted := [name for name in usable if name not in machine.names]):
            text += f" It drives {', '.join(unlisted)}, which the machine lacks."
            offers.append(Offer("Use its devices", partial(self._use_devices, found.here, machine)))
        if found.news:  # It has just been installed.
            offers.append(self._probe)
        self._messages.say("info", text, offers)

    def _use_devices(self, here: Machine, earlier: Machine) -> None:
        if earlier.name == MY_COMPUTER:  # The user has told us what the RAM is.
            here = replace(here, cpu=earlier.cpu, name=MY_COMPUTER)
            self._state.tasks.run(partial(own_computer.keep, here))
        for device in earlier.devices:
            if device.endpoint:  # every build can reach the same RPC servers
                here = here.with_device(device)
        self._machines.use(here, "Use the build's devices")

    def _ask_for_program(self) -> None:
        if name := QFileDialog.getOpenFileName(self._window, "Choose your llama-server")[0]:
            self.use(name)

    def attach(self, menu: QMenu) -> None:
        menu.aboutToShow.connect(partial(self._fill, menu))

    def _fill(self, menu: QMenu) -> None:
        menu.clear()
        for path in (BUILT_IN.path, *known_paths()):
            text = menu_text(name_of(path) or f"Built-in engine ({BUILT_IN.version})")
            action = menu.addAction(text, partial(self.use, path))
            action.setCheckable(True)
            action.setChecked(path == self._setup.build.path)
        menu.addSeparator()
        menu.addAction("&Install or manage builds…", self.manage)
        menu.addAction("My own llama-&server…", self._ask_for_program)
