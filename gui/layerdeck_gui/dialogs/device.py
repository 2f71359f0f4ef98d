"""The dialog that adds virtual devices, or changes one."""

import re
from collections.abc import Callable
from dataclasses import replace

from PySide6.QtWidgets import QComboBox, QFormLayout, QSpinBox, QWidget

from layerdeck.base.units import GIB, exact_size, parse_size
from layerdeck.hardware import backends, catalogue
from layerdeck.hardware.machine import CPU, MAX_DEVICES, Device, Machine, Origin
from layerdeck.hardware.pcie import SLOTS, USUAL_SLOT
from layerdeck_gui.common.widgets import Label, line_edit, named, searchable
from layerdeck_gui.dialogs.base import Dialog
from layerdeck_gui.dialogs.hardware import card_title

_HINT = (
    "Free memory is what llama.cpp may use. The name tells the back end. A virtual device is "
    "sized by the engine, but runs nothing."
)


def _resized(description: str, capacity: int) -> str:
    """Described RAM is called something like '64 GiB of DDR5'."""
    return re.sub(r"^[0-9.]+ GiB(?= of )", f"{capacity / GIB:g} GiB", description)


class DeviceDialog(Dialog):
    def __init__(
        self,
        parent: QWidget,
        machine: Machine,
        done: Callable[[Machine], object],
        changed: Device | None = None,
    ) -> None:
        title = f"Change {changed.name}" if changed else "Add a virtual device"
        super().__init__(parent, title, "Change" if changed else "Add")
        self._machine, self._done, self._changed = machine, done, changed
        self._others = machine.without(changed.name) if changed else machine
        self._template = changed or Device(machine.free_name(backends.CUDA), 0)
        self.card = searchable("Catalogue", ["Other", *map(card_title, catalogue.entries())])
        self.name = line_edit("Name", "CUDA0, Vulkan0, MTL0, HTP0…", self._template.name)
        self.memory = line_edit(
            "Free memory", "24 GiB", exact_size(changed.capacity) if changed else ""
        )
        self.slot = named(QComboBox(), "Slot")
        self.slot.addItem(
            "Not known" if not self._template.link else f"{self._template.link:g} GB/s"
        )
        self.slot.addItems([str(slot) for slot in SLOTS])
        self.count = named(QSpinBox(minimum=1, maximum=MAX_DEVICES), "How many")
        form = QFormLayout()
        fixed_name = changed is not None and (changed.name == CPU or bool(changed.endpoint))
        for label, editor, wanted in (
            ("Catalogue", self.card, not fixed_name),
            ("Name", self.name, not fixed_name),
            ("Free memory", self.memory, True),
            ("Slot", self.slot, not fixed_name),
            ("How many", self.count, changed is None),
        ):
            form.addRow(label, editor)
            form.setRowVisible(editor, wanted)
        self.lay_out(form, Label(_HINT, "muted", wrap=True))
        self.card.currentTextChanged.connect(lambda text: self._pick(self.card.findText(text)))
        self.memory.selectAll()
        self.memory.setFocus()
        self.setMinimumWidth(420)

    def _pick(self, position: int) -> None:
        if position > 0:
            self._template = catalogue.entries()[position - 1].device(self._others)
            self.name.setText(self._template.name)
            self.slot.setCurrentText(str(USUAL_SLOT))
            self.memory.setText(exact_size(self._template.capacity))
        elif position == 0:
            self._template = Device(self._template.name, 0)

    def _device(self) -> Device:
        typed = Device(self.name.text(), parse_size(self.memory.text()))
        template = self._template
        if typed.backend is not template.backend:
            return replace(typed, headroom=template.headroom)
        endpoint = template.endpoint if typed.name == template.name else typed.endpoint
        changed = replace(template, name=typed.name, capacity=typed.capacity, endpoint=endpoint)
        if template.origin is Origin.ASSUMED:  # The user has now said what its size is.
            return replace(changed, origin=Origin.VIRTUAL)
        if changed == template:
            return template
        # At another size it is no longer the device that was found, unless it is an RPC server.
        if not endpoint:
            changed = replace(changed, origin=Origin.VIRTUAL)
        return replace(changed, description=_resized(template.description, changed.capacity))

    def _in_slot(self, device: Device) -> Device:
        if self.slot.currentIndex() == 0 or device.shares_host_memory:
            return device
        slot, card = SLOTS[self.slot.currentIndex() - 1], catalogue.look_up(device.description)
        link = card.link_in(slot) if card and card.interface else slot.link
        return replace(device, link=link, mapped_link=0.0)

    def apply(self) -> bool:
        device, machine = self._in_slot(self._device()), self._machine
        if self._changed and device.name == self._changed.name:
            machine = machine.with_device(device)
        else:
            machine = replace(self._others, devices=(*self._others.devices, device))
        for _ in range(self.count.value() - 1):
            machine = machine.with_device(
                replace(device, name=machine.free_name(device.backend), endpoint="")
            )
        self._done(machine)
        return True
