"""The Machine menu, and the machine that the next model opens on."""

from functools import partial

from PySide6.QtWidgets import QMenu, QWidget

from layerdeck.engine.detect import THIS_COMPUTER, detect_machine, engine_info, machine_of
from layerdeck.hardware.machine import Machine, with_loopback_devices
from layerdeck.hardware.profiles import load_profile, profile_names
from layerdeck_gui.common.widgets import menu_text
from layerdeck_gui.dialogs.machine import AddDeviceDialog, MachineDialog
from layerdeck_gui.document import Document


class Machines:
    def __init__(self, window: QWidget, document: Document) -> None:
        self._window, self._document = window, document
        self.chosen: Machine | None = None  # by the user, in this window
        self.server: str | None = None  # the user's llama-server, if they run on it

    def current(self) -> Machine:
        """Slow the first time, so call it off the GUI thread."""
        return self.chosen or self.detect()

    def detect(self) -> Machine:
        return detect_machine(self._document.sizer.dry_runner.worker().call("engine_info"))

    def runnable(self) -> Machine:
        """This computer with only the devices that Run can drive. Slow."""
        return machine_of(engine_info().devices)

    def use(self, machine: Machine, label: str = "Change the machine") -> None:
        self._document.set_machine(machine, label)
        self.chosen = machine

    def _add_loopback(self) -> None:
        machine = self._document.plan.machine
        self.use(with_loopback_devices(machine, 1), "Add a loopback device")

    def add_device(self) -> None:
        done = partial(self.use, label="Add a device")
        AddDeviceDialog(self._window, self._document.plan.machine, done).open()

    def edit(self) -> None:
        MachineDialog(self._window, self._document.plan.machine, self.use).open()

    def attach(self, menu: QMenu) -> None:
        menu.aboutToShow.connect(partial(self._fill, menu))

    def _fill(self, menu: QMenu) -> None:
        run = self._document.tasks.run
        menu.clear()
        menu.addAction("Add a &virtual GPU or NPU…", self.add_device)
        menu.addAction("Add a &loopback RPC device", self._add_loopback)
        menu.addAction("&Edit or save the machine…", self.edit)
        menu.addSeparator()
        menu.addAction(f"&{THIS_COMPUTER}", lambda: run(self.detect, self.use))
        for name in profile_names():
            menu.addAction(menu_text(name), partial(run, partial(load_profile, name), self.use))
