"""Dialogs that add a device and edit the whole machine."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QComboBox,
    QFormLayout,
    QHeaderView,
    QTableWidget,
    QTableWidgetItem,
    QWidget,
)

from layerdeck.base.document import as_number
from layerdeck.base.errors import InputError
from layerdeck.base.units import exact_size, parse_size
from layerdeck.hardware import backends, catalogue
from layerdeck.hardware.machine import CPU, Device, Machine, Origin, described
from layerdeck.hardware.profiles import delete_profile, profile_names, save_profile
from layerdeck_gui.common.widgets import Button, Label, line_edit, named, row
from layerdeck_gui.dialogs.base import Dialog

_HEADS = ("Name", "Description", "Free memory", "Headroom", "Driver", "GB/s", "Host's RAM")
_SHARED = len(_HEADS) - 1


class AddDeviceDialog(Dialog):
    def __init__(
        self, parent: QWidget, machine: Machine, done: Callable[[Machine], object]
    ) -> None:
        super().__init__(parent, "Add a virtual device", "Add")
        self._machine, self._done = machine, done
        self._template = Device(machine.free_name(backends.CUDA), 0)
        self.card = named(QComboBox(maxVisibleItems=18), "Catalogue")
        self.card.addItems(["Other", *(f"{e.title} · {e.gib:g} GiB" for e in catalogue.entries())])
        self.name = line_edit("Name", "CUDA0, Vulkan0, MTL0, HTP0…", self._template.name)
        self.memory = line_edit("Free memory", "24 GiB")
        form = QFormLayout()
        for title, editor in (
            ("Catalogue", self.card),
            ("Name", self.name),
            ("Free memory", self.memory),
        ):
            form.addRow(title, editor)
        hint = "The name tells the back end. A virtual device is sized exactly, but runs nothing."
        self.lay_out(form, Label(hint, "muted", wrap=True))
        self.card.currentIndexChanged.connect(self._pick)
        self.setMinimumWidth(420)

    def _pick(self, position: int) -> None:
        if position:
            self._template = catalogue.entries()[position - 1].device(self._machine)
            self.name.setText(self._template.name)
            self.memory.setText(exact_size(self._template.capacity))
        else:
            self._template = Device(self._template.name, 0)

    def apply(self) -> bool:
        device = replace(
            self._template, name=self.name.text(), capacity=parse_size(self.memory.text())
        )
        self._done(replace(self._machine, devices=(*self._machine.devices, device)))
        return True


class MachineDialog(Dialog):
    def __init__(
        self, parent: QWidget, machine: Machine, done: Callable[[Machine], object]
    ) -> None:
        super().__init__(parent, "Edit the machine", "Use")
        self._done = done
        self._devices: list[Device] = []
        self.name = line_edit("Profile name", text=machine.name)
        self.table = QTableWidget(0, len(_HEADS))
        self.table.setAccessibleName("Devices")
        self.table.setHorizontalHeaderLabels(_HEADS)
        self.table.verticalHeader().hide()
        self.table.horizontalHeader().setSectionResizeMode(1, QHeaderView.ResizeMode.Stretch)
        self._fill(machine)
        hint = (
            "Free memory is what llama.cpp may use; the driver's share is outside it. An empty "
            "headroom is 1 GiB on a GPU. Bandwidth feeds the speed estimate."
        )
        self.save = Button("Save profile", lambda: self._attempt(self._save))
        self.lay_out(
            row(Label("Name"), self.name, self.save, Button("Delete profile", self._delete)),
            (self.table, 1),
            Label(hint, "muted", wrap=True),
            buttons=(
                Button("Add a device…", lambda: self._attempt(self._add)),
                Button("Remove", self._remove),
            ),
        )
        self.resize(820, 380)

    def _fill(self, machine: Machine) -> None:
        self._devices = list(machine.all)
        self.table.setRowCount(len(self._devices))
        for position, device in enumerate(self._devices):
            headroom = "" if device.headroom is None else exact_size(device.headroom)
            texts = [device.name, device.description, exact_size(device.capacity), headroom]
            texts += [exact_size(device.overhead), f"{device.bandwidth:g}" * bool(device.bandwidth)]
            for section, text in enumerate((*texts, "")):
                self.table.setItem(position, section, QTableWidgetItem(text))
            shared = Qt.CheckState.Checked if device.shares_host_memory else Qt.CheckState.Unchecked
            if device.name != CPU:
                self._item(position, _SHARED).setCheckState(shared)

    def _item(self, position: int, section: int) -> QTableWidgetItem:
        item = self.table.item(position, section)
        assert item
        return item

    def _device(self, position: int) -> Device:
        before = self._devices[position]
        name, description, memory, headroom, overhead, bandwidth = (
            self._item(position, section).text().strip() for section in range(_SHARED)
        )
        shared = self._item(position, _SHARED).checkState() == Qt.CheckState.Checked
        try:
            kept = before if name == before.name else Device(name, 0, origin=Origin.VIRTUAL)
            return replace(
                kept,
                description=description,
                capacity=parse_size(memory),
                headroom=parse_size(headroom) if headroom else None,
                overhead=parse_size(overhead or "0"),
                bandwidth=as_number(bandwidth or 0),
                integrated=shared and not replace(kept, integrated=False).shares_host_memory,
            )
        except InputError as error:
            raise InputError(f"Row {position + 1}: {error}") from None

    def machine(self) -> Machine:
        return described(map(self._device, range(len(self._devices))), self.name.text().strip())

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            self.problem.say("", "error")
            action()
        except InputError as error:
            self.problem.setText(str(error))

    def _add(self) -> None:
        AddDeviceDialog(self, self.machine(), self._fill).open()

    def _remove(self) -> None:
        if (position := self.table.currentRow()) > 0:
            self.table.removeRow(position)
            del self._devices[position]

    def _save(self) -> None:
        save_profile(self.machine())
        self.problem.say(f"Saved the profile {self.machine().name}.", "good")

    def _delete(self) -> None:
        name = self.name.text().strip()
        if name.lower() in map(str.lower, profile_names()):
            self.problem.say(f"Deleted the profile {name}; Save brings it back.", "good")
            try:
                delete_profile(name)
            except InputError as error:
                self.problem.say(str(error), "error")

    def apply(self) -> bool:
        self._done(self.machine())
        return True
