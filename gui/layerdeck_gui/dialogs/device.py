"""The dialog that adds virtual devices, or changes one."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtWidgets import QComboBox, QFormLayout, QSpinBox, QWidget

from layerdeck.base.units import exact_size, parse_size
from layerdeck.hardware import backends, catalogue
from layerdeck.hardware.machine import CPU, MAX_DEVICES, Device, Machine, Origin
from layerdeck_gui.common.widgets import Label, line_edit, named
from layerdeck_gui.dialogs.base import Dialog

_HINT = (
    "Free memory is what llama.cpp may use. The name tells the back end. A virtual device is "
    "sized by the engine, but runs nothing."
)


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
        self.card = named(QComboBox(maxVisibleItems=18), "Catalogue")
        self.card.addItems(["Other", *(f"{e.title} · {e.gib:g} GiB" for e in catalogue.entries())])
        self.name = line_edit("Name", "CUDA0, Vulkan0, MTL0, HTP0…", self._template.name)
        self.memory = line_edit(
            "Free memory", "24 GiB", exact_size(changed.capacity) if changed else ""
        )
        self.count = named(QSpinBox(minimum=1, maximum=MAX_DEVICES), "How many")
        form = QFormLayout()
        fixed_name = changed is not None and (changed.name == CPU or bool(changed.endpoint))
        for label, editor, wanted in (
            ("Catalogue", self.card, not fixed_name),
            ("Name", self.name, not fixed_name),
            ("Free memory", self.memory, True),
            ("How many", self.count, changed is None),
        ):
            form.addRow(label, editor)
            form.setRowVisible(editor, wanted)
        self.lay_out(form, Label(_HINT, "muted", wrap=True))
        self.card.currentIndexChanged.connect(self._pick)
        self.memory.selectAll()
        self.memory.setFocus()
        self.setMinimumWidth(420)

    def _pick(self, position: int) -> None:
        if position:
            self._template = catalogue.entries()[position - 1].device(self._others)
            self.name.setText(self._template.name)
            self.memory.setText(exact_size(self._template.capacity))
        else:
            self._template = Device(self._template.name, 0)

    def _device(self) -> Device:
        typed = Device(self.name.text(), parse_size(self.memory.text()))
        template = self._template
        # At another size it is no longer the card that it was; only an RPC device stays real.
        same = (typed.backend, typed.capacity) == (template.backend, template.capacity)
        if (
            typed.name == template.name
            and template.origin is not Origin.VIRTUAL
            and template.endpoint
        ):
            return replace(template, capacity=typed.capacity)
        if same or (template is not self._changed and typed.backend is template.backend):
            return replace(
                template, name=typed.name, capacity=typed.capacity, endpoint=typed.endpoint
            )
        return replace(typed, headroom=template.headroom)

    def apply(self) -> bool:
        device, machine = self._device(), self._machine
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
