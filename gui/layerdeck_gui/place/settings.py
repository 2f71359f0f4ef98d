"""The run settings."""

from functools import partial

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtWidgets import QCheckBox, QComboBox, QFormLayout, QLineEdit, QWidget

from layerdeck.base.errors import InputError
from layerdeck.hardware import backends, hexagon
from layerdeck.plan.edits import set_variable
from layerdeck.plan.settings import CHOICES, DEFAULTS, SettingValue, parse_setting
from layerdeck_gui.common.widgets import (
    Button,
    Card,
    Label,
    column,
    holding,
    line_edit,
    scrolling,
    tip,
)
from layerdeck_gui.place.setting_fields import MAIN, MORE, ZERO_MEANS, Field
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.messages import Messages

_MBUF_HINT = (
    f"{hexagon.MBUF_VARIABLE}: dynamic[,static,total], in MiB unless K or G follows. Dynamic caps "
    "compute chunks and static caps weight and KV chunks; each must stay within the mapping limit."
)


def _may_be_unset(name: str) -> bool:
    return getattr(DEFAULTS, name) is None


def _value_of(name: str, text: str) -> SettingValue:
    if not text and _may_be_unset(name):
        return None
    return parse_setting(name, "0" if text == ZERO_MEANS.get(name) else text)


def _text_of(value: SettingValue) -> str:
    if isinstance(value, tuple):
        return ",".join(value)
    return "" if value is None else str(value)


class SettingsPanel(Card):
    def __init__(self, document: Document, messages: Messages) -> None:
        super().__init__()
        self._document, self._messages = document, messages
        self._shown: object = None
        self.editors: dict[str, QComboBox | QCheckBox | QLineEdit] = {}
        self._main, more = self._form(MAIN), self._form(MORE)
        self.mbuf = line_edit("NPU buffers", "512M,1G,0")
        self.mbuf.setToolTip(tip(_MBUF_HINT))
        self.mbuf.editingFinished.connect(self._set_mbuf)
        self._main.addRow("NPU buffers", self.mbuf)
        self._more = holding(more)
        self._more.hide()
        self._toggle = Button("More settings", self._toggle_more, "link")
        content = holding(column(self._main, self._toggle, self._more, None, spacing=4))
        self.setLayout(column(Label("Settings", "heading"), scrolling(content), margin=10))
        document.plan_changed.connect(self._show_plan)

    def _toggle_more(self) -> None:
        self._more.setVisible(self._more.isHidden())
        self._toggle.setText("More settings" if self._more.isHidden() else "Fewer settings")

    def _form(self, fields: tuple[Field, ...]) -> QFormLayout:
        form = QFormLayout()
        form.setContentsMargins(0, 0, 0, 0)
        form.setVerticalSpacing(4)
        form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        for field in fields:
            editor = self.editors[field.name] = self._editor(field)
            editor.setAccessibleName(field.title)
            editor.setToolTip(tip(field.cost))
            if isinstance(editor, QCheckBox):
                form.addRow(editor)
            else:
                label = Label(field.title)
                label.setToolTip(tip(field.cost))
                form.addRow(label, editor)
        return form

    def _editor(self, field: Field) -> QComboBox | QCheckBox | QLineEdit:
        if isinstance(getattr(DEFAULTS, field.name), bool):
            box = QCheckBox(field.title)
            box.clicked.connect(lambda: self._set(field, str(box.isChecked())))
            return box
        if not field.suggestions and field.name not in CHOICES:
            edit = line_edit(field.title, "default" if _may_be_unset(field.name) else "none")
            edit.editingFinished.connect(lambda: self._set(field, edit.text().strip()))
            return edit
        combo = QComboBox()
        numbers = [str(number or ZERO_MEANS[field.name]) for number in field.suggestions]
        combo.addItems(numbers or list(CHOICES[field.name]))
        combo.setEditable(bool(numbers))
        combo.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        combo.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        combo.installEventFilter(self)
        combo.textActivated.connect(partial(self._set, field))
        if typed := combo.lineEdit():
            combo.setCompleter(None)  # type: ignore[arg-type]
            typed.editingFinished.connect(lambda: self._set(field, combo.currentText()))
        return combo

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        # Scrolling the panel must not change whichever setting passes under the mouse.
        if event.type() == QEvent.Type.Wheel and isinstance(watched, QWidget):
            event.ignore()
            return not watched.hasFocus()
        return False

    def _set(self, field: Field, text: str) -> None:
        try:
            value = _value_of(field.name, text)
            self._document.change_settings(f"Set {field.title.lower()}", **{field.name: value})
        except InputError as error:
            self._messages.error(f"{field.title}: {error}")
        self._shown = None
        self._show_plan()

    def _set_mbuf(self) -> None:
        change = partial(set_variable, name=hexagon.MBUF_VARIABLE, value=self.mbuf.text().strip())
        self._document.attempt(change, "Set NPU buffers")

    def _show_plan(self) -> None:
        plan = self._document.plan
        if self._shown == (plan.settings, plan.env, plan.machine):
            return
        self._shown = (plan.settings, plan.env, plan.machine)
        for name, editor in self.editors.items():
            value = getattr(plan.settings, name)
            if isinstance(editor, QCheckBox):
                editor.setChecked(value)
            elif isinstance(editor, QLineEdit):
                editor.setText(_text_of(value))
            else:
                text = str(value or ZERO_MEANS[name])
                editor.setCurrentIndex(editor.findText(text))
                editor.setCurrentText(text)
        has_npu = any(device.backend is backends.HEXAGON for device in plan.machine.devices)
        self._main.setRowVisible(self.mbuf, has_npu)
        self.mbuf.setText(dict(plan.env).get(hexagon.MBUF_VARIABLE, ""))
