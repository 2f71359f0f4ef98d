"""The Machine menu: which devices a plan is for, and which program runs it."""

from contextlib import suppress
from functools import partial

from PySide6.QtWidgets import QFileDialog, QMenu, QWidget

from layerdeck.base.errors import InputError
from layerdeck.base.json_store import preferences
from layerdeck.engine.builds.programs import (
    known_servers,
    list_devices,
    remember_server,
    reserves_all_logits,
)
from layerdeck.engine.detect import THIS_COMPUTER, detect_machine, engine_info, machine_of
from layerdeck.hardware.machine import Machine, Origin, with_loopback_devices
from layerdeck.hardware.profiles import load_profile, profile_names
from layerdeck_gui.common.widgets import menu_text
from layerdeck_gui.dialogs.device import DeviceDialog
from layerdeck_gui.dialogs.machine import MachineDialog
from layerdeck_gui.dialogs.rpc import RpcDialog
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.running import Running


class Machines:
    def __init__(self, window: QWidget, document: Document, running: Running) -> None:
        self._window, self._document, self._running = window, document, running
        self.chosen: Machine | None = None  # by the user, in this window
        self._detected: Machine | None = None
        last: str = preferences.get("server", "")
        running.server = last if last in known_servers() else None
        if running.server:
            document.tasks.run(partial(self._size_for, running.server), lambda _: document.resize())

    @property
    def server(self) -> str | None:
        return self._running.server

    def _size_for(self, server: str | None) -> None:
        self._document.sizer.size_as_fitter(reserves_all_logits(server))

    def current(self) -> Machine:
        """What the next model opens on. Slow the first time, so call it off the GUI thread."""
        profile: str = preferences.get("profile", "")
        if self.chosen is None and profile in profile_names():
            with suppress(InputError):
                return load_profile(profile)
        return self.chosen or self._detected or self.detect()

    def detect(self) -> Machine:
        if self.server:
            self._detected = self.runnable()
        else:
            worker = self._document.sizer.dry_runner.worker()
            self._detected = detect_machine(worker.call("engine_info"))
        return self._detected

    def in_place_of(self, machine: Machine) -> Machine | None:
        """This computer, if it lacks a device that was detected for that machine. Slow."""
        theirs = {(d.name, d.description) for d in machine.devices if d.origin is Origin.DETECTED}
        if not theirs:
            return None
        here = self._detected or self.detect()
        return None if theirs <= {(d.name, d.description) for d in here.devices} else here

    def runnable(self) -> Machine:
        """This computer with only the devices that Run can drive. Slow."""
        return machine_of(list_devices(self.server) if self.server else engine_info().devices)

    def use(self, machine: Machine, label: str = "Change the machine") -> None:
        self.chosen = machine
        remember = partial(preferences.set, "profile", machine.name)  # for the next start
        self._document.tasks.run(remember, on_error=lambda _: None)
        if self._document.is_open:
            self._document.set_machine(machine, label)

    def use_server(self, program: str | None) -> None:
        """Run on this llama-server, or on the embedded engine. Its devices become the lanes."""
        earlier = self._document.plan.machine.devices if self._document.is_open else ()

        def switch() -> tuple[str | None, Machine]:
            path = remember_server(program) if program else None
            preferences.set("server", path or "")
            self._size_for(path)
            machine = machine_of(list_devices(path)) if path else detect_machine()
            for device in (device for device in earlier if device.endpoint):
                machine = machine.with_device(device)
            return path, machine

        def show(result: tuple[str | None, Machine]) -> None:
            self._running.server = result[0]
            self.use(result[1], "Change the runner")
            self._document.resize()

        self._document.tasks.run(switch, show)

    def _choose_server(self) -> None:
        if name := QFileDialog.getOpenFileName(self._window, "Choose your llama-server")[0]:
            self.use_server(name)

    def _add_loopback(self) -> None:
        self.use(with_loopback_devices(self._document.plan.machine, 1), "Add a loopback device")

    def _add_device(self) -> None:
        done = partial(self.use, label="Add a device")
        DeviceDialog(self._window, self._document.plan.machine, done).open()

    def change_device(self, name: str) -> None:
        machine, done = self._document.plan.machine, partial(self.use, label=f"Change {name}")
        DeviceDialog(self._window, machine, done, machine[name]).open()

    def _connect(self) -> None:
        RpcDialog(self._window, self._document, partial(self.use, label="Add an RPC server")).open()

    def edit(self) -> None:
        MachineDialog(self._window, self._document.plan.machine, self.use).open()

    def attach(self, menu: QMenu) -> None:
        menu.aboutToShow.connect(partial(self._fill, menu))

    def _fill(self, menu: QMenu) -> None:
        run = self._document.tasks.run
        menu.clear()
        menu.addAction("Add a &virtual GPU or NPU…", self._add_device)
        menu.addAction("Add a &loopback RPC device", self._add_loopback)
        # A server takes one client at a time, and during a run that is the runner.
        menu.addAction("&Connect to an RPC server…", self._connect).setEnabled(
            not self._running.runner
        )
        menu.addAction("&Edit or save the machine…", self.edit)
        menu.addSeparator()
        menu.addAction(f"&{THIS_COMPUTER}", lambda: run(self.detect, self.use))
        for name in profile_names():
            menu.addAction(menu_text(name), partial(run, partial(load_profile, name), self.use))
        menu.addSeparator()
        for program in (None, *known_servers()):
            text = menu_text(f"Run on {program or 'the built-in engine'}")
            action = menu.addAction(text, partial(self.use_server, program))
            action.setCheckable(True)
            action.setChecked(program == self.server)
        menu.addAction("Run on my own llama-&server…", self._choose_server)
