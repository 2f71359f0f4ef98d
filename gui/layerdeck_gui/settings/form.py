"""A form for some of the plan's settings. Each change is an edit of the document."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtWidgets import QCheckBox, QComboBox, QFileDialog, QFormLayout, QLineEdit, QWidget

from layerdeck.base.errors import InputError
from layerdeck.formats.llamacpp import flags
from layerdeck.hardware.machine import CPU
from layerdeck.plan.edits import change_settings, settle_flags
from layerdeck.plan.ownership import with_given
from layerdeck.plan.settings import CHOICES, DEFAULTS, SettingValue, holds, parse_setting
from layerdeck_gui.common.theme import Theme
from layerdeck_gui.common.widgets import Button, Label, line_edit, row, tip
from layerdeck_gui.settings.fields import ZERO_MEANS, Field, Kind
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.messages import Messages

Editor = QComboBox | QCheckBox | QLineEdit
_DEFAULT = "default"
_NO_DEVICE = "none"  # llama.cpp's word for the CPU


def _may_be_unset(name: str) -> bool:
    return getattr(DEFAULTS, name) is None


def _value_of(field: Field, text: str) -> SettingValue:
    if field.kind is Kind.DEVICE:
        text = {_DEFAULT: "", CPU: _NO_DEVICE}.get(text, text)
    elif field.kind is Kind.FILE:
        text = text.strip('"')  # as Windows's "Copy as path" gives it
    elif text in ("", _DEFAULT) and _may_be_unset(field.name):
        return None
    return parse_setting(field.name, "0" if text == ZERO_MEANS.get(field.name) else text)


def _text_of(value: SettingValue) -> str:
    if isinstance(value, tuple):
        return ",".join(value)
    return "" if value is None else str(value)


def _choice_of(field: Field, value: SettingValue) -> str:
    if field.kind is Kind.DEVICE:
        return {"": _DEFAULT, _NO_DEVICE: CPU}.get(_text_of(value), _text_of(value))
    if holds(field.name, bool):
        return _DEFAULT if value is None else "on" if value else "off"
    return str(value or ZERO_MEANS[field.name])


class SettingsForm(QWidget):
    def __init__(
        self, fields: Sequence[Field], document: Document, messages: Messages, theme: Theme
    ) -> None:
        super().__init__()
        self._fields, self._document, self._messages = fields, document, messages
        self._shown: object = None
        self.editors: dict[str, Editor] = {}
        self.form = QFormLayout(self)
        self.form.setContentsMargins(0, 0, 0, 0)
        self.form.setVerticalSpacing(4)
        self.form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        for field in fields:
            self._add_row(field, theme)
        document.plan_changed.connect(self._show_plan)

    def _add_row(self, field: Field, theme: Theme) -> None:
        editor = self.editors[field.name] = self._editor(field)
        editor.setAccessibleName(field.title)
        editor.setToolTip(tip(field.cost))
        if isinstance(editor, QCheckBox):
            self.form.addRow(editor)
            return
        editor.setMinimumWidth(60)
        label = Label(field.title)
        label.setToolTip(tip(field.cost))
        if field.kind is Kind.FILE:
            hint = f"Choose the {field.title.lower()}"
            browse = Button("", partial(self._browse, field), "icon", hint)
            self.form.addRow(label, row(editor, browse.with_icon(theme, "folder-open"), spacing=2))
        else:
            self.form.addRow(label, editor)

    def _editor(self, field: Field) -> Editor:
        if isinstance(getattr(DEFAULTS, field.name), bool):
            box = QCheckBox(field.title)
            box.clicked.connect(lambda: self._set(field, str(box.isChecked())))
            return box
        if holds(field.name, bool):
            return self._combo(field, (_DEFAULT, "on", "off"))
        if field.suggestions:
            return self._combo(field, [str(n or ZERO_MEANS[field.name]) for n in field.suggestions])
        if field.name in CHOICES or field.kind is Kind.DEVICE:
            return self._combo(field, CHOICES.get(field.name, ()))
        edit = line_edit(field.title, _DEFAULT if _may_be_unset(field.name) else "none")
        if field.kind is Kind.SECRET:
            edit.setEchoMode(QLineEdit.EchoMode.PasswordEchoOnEdit)
        edit.editingFinished.connect(lambda: self._set_if_typed(field, edit))
        return edit

    def _combo(self, field: Field, items: Sequence[str]) -> QComboBox:
        combo = QComboBox()
        combo.addItems(list(items))
        combo.setEditable(bool(field.suggestions))
        combo.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        combo.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        combo.installEventFilter(self)
        combo.textActivated.connect(partial(self._set, field))
        if typed := combo.lineEdit():
            combo.setCompleter(None)  # type: ignore[arg-type]
            typed.editingFinished.connect(lambda: self._set_if_changed(field, combo.currentText()))
        return combo

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        # Scrolling the panel must not change whichever setting passes under the mouse.
        if event.type() == QEvent.Type.Wheel and isinstance(watched, QWidget):
            event.ignore()
            return not watched.hasFocus()
        return False

    def _browse(self, field: Field) -> None:
        folder = str(Path(self._document.plan.model.path).parent)
        if name := QFileDialog.getOpenFileName(self, f"Choose the {field.title.lower()}", folder)[
            0
        ]:
            self._set(field, name)

    def _set_if_typed(self, field: Field, edit: QLineEdit) -> None:
        """One line can't hold a template of many, so merely passing through must not set it."""
        if edit.text() != _text_of(getattr(self._document.plan.settings, field.name)):
            self._set(field, edit.text().strip())

    def _set_if_changed(self, field: Field, text: str) -> None:
        """Merely passing through must not settle a value that an import left out."""
        if text != _choice_of(field, getattr(self._document.plan.settings, field.name)):
            self._set(field, text)

    def _set(self, field: Field, text: str) -> None:
        try:
            value = _value_of(field, text)
            plan = change_settings(self._document.plan, **{field.name: value})
            plan = settle_flags(with_given(plan, [field.name]), [flags.BY_SETTING[field.name].long])
            self._document.edit(plan, f"Set {field.title.lower()}")
        except InputError as error:
            self._messages.error(f"{field.title}: {error}")
        self._shown = None
        self._show_plan()

    def _show_plan(self) -> None:
        plan = self._document.plan
        if self._shown == (plan.settings, plan.machine):
            return
        self._shown = (plan.settings, plan.machine)
        for field in self._fields:
            editor, value = self.editors[field.name], getattr(plan.settings, field.name)
            if isinstance(editor, QCheckBox):
                editor.setChecked(value)
            elif isinstance(editor, QLineEdit):
                editor.setMaxLength(1 << 24)
                editor.setText(_text_of(value))
            else:
                text = _choice_of(field, value)
                if field.kind is Kind.DEVICE:
                    editor.clear()
                    editor.addItems(list(dict.fromkeys((_DEFAULT, CPU, *plan.machine.names, text))))
                editor.setCurrentIndex(editor.findText(text))
                editor.setCurrentText(text)
