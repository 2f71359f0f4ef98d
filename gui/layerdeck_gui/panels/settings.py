"""The run settings, each with what it costs."""

from functools import partial
from typing import NamedTuple

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtWidgets import QCheckBox, QComboBox, QFormLayout, QLineEdit, QWidget

from layerdeck.base.errors import InputError
from layerdeck.hardware import backends, hexagon
from layerdeck.plan.edits import set_variable
from layerdeck.plan.settings import CHOICES, DEFAULTS, parse_setting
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
from layerdeck_gui.document import Document


class Field(NamedTuple):
    name: str
    title: str
    cost: str
    suggestions: tuple[int, ...] = ()


def _powers(low: int, high: int) -> tuple[int, ...]:
    return tuple(1 << power for power in range(low, high + 1))


_MAIN = (
    Field("context", "Context", "Tokens that all slots hold. The KV cache grows in step, on each layer's home device.", _powers(11, 18)),
    Field("micro_batch", "Micro-batch", "Tokens processed at once. Larger is much faster for prompts with experts on the CPU, and enlarges the compute buffer.", _powers(7, 13)),
    Field("cache_k", "K cache type", "q8_0 nearly halves the keys' memory at little loss; smaller types cost accuracy."),
    Field("cache_v", "V cache type", "q8_0 nearly halves the values' memory. A quantized type needs flash attention."),
    Field("flash_attention", "Flash attention", "Off, the compute buffer grows with context times micro-batch, often by GiBs."),
    Field("slots", "Slots", "Requests served at once. Auto is four that share the context; a number splits it. Sliding-window and recurrent state grow with each.", (0, 1, 2, 4, 8)),
    Field("threads", "Threads", "CPU threads. They cost no memory; more than the physical cores is usually slower.", (0, 2, 4, 6, 8, 12, 16, 32)),
    Field("load_mode", "Load mode", "mmap starts quickly and can page from disk. none copies CPU weights to pinned memory: slower to load, faster for prompts, and they must fit in RAM."),
)  # fmt: skip
_MORE = (
    Field("batch", "Batch", "The most tokens in one request to the engine. It caps the micro-batch and costs little memory.", _powers(9, 13)),
    Field("moe_cache_mib", "MoE cache, MiB", "GPU memory that keeps recently used CPU experts. It counts as context.", (0, *_powers(10, 13))),
    Field("kv_offload", "KV cache on devices", "Off, the KV cache takes host memory instead and generation slows down."),
    Field("kv_unified", "Slots share one cache", "Each slot can use the whole context, for a larger attention mask. Auto slots always share."),
    Field("swa_full", "Full sliding-window cache", "Keeps every token of sliding-window layers: better prompt reuse for a much larger KV cache."),
    Field("op_offload", "Prompts on the GPU", "Copies CPU weights to the first GPU for prompt batches: much faster, for a larger compute buffer."),
    Field("repack", "Repack CPU weights", "Rearranges some quants for faster CPU kernels. They become a copy in RAM that can't page from the file."),
    Field("pinned_host", "Pinned host memory", "Speeds up copies to a GPU. Pinned memory can't be swapped, and isn't repacked."),
    Field("projector", "Projector file", "A vision projector (mmproj). Its weights go to the first device."),
    Field("draft_model", "Draft model file", "A small model for speculative decoding, with its own weights, KV cache and compute buffer."),
)  # fmt: skip
_ZERO_MEANS = {"context": "trained", "slots": "auto", "threads": "auto", "moe_cache_mib": "off"}
_MBUF_HINT = (
    f"{hexagon.MBUF_VARIABLE}: dynamic[,static,total], in MiB unless K or G follows. Dynamic caps "
    "compute chunks and static caps weight and KV chunks; each must stay within the mapping limit."
)


class SettingsPanel(Card):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self._shown: object = None
        self.editors: dict[str, QComboBox | QCheckBox | QLineEdit] = {}
        self._main, more = self._form(_MAIN), self._form(_MORE)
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
            edit = line_edit(field.title, "none")
            edit.editingFinished.connect(lambda: self._set(field, edit.text().strip()))
            return edit
        combo = QComboBox()
        numbers = [str(number or _ZERO_MEANS[field.name]) for number in field.suggestions]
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
            value = parse_setting(field.name, "0" if text == _ZERO_MEANS.get(field.name) else text)
            self._document.change_settings(f"Set {field.title.lower()}", **{field.name: value})
        except InputError as error:
            self._document.said.emit("error", f"{field.title}: {error}")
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
                editor.setText(value)
            else:
                text = str(value or _ZERO_MEANS[name])
                editor.setCurrentIndex(editor.findText(text))
                editor.setCurrentText(text)
        has_npu = any(device.backend is backends.HEXAGON for device in plan.machine.devices)
        self._main.setRowVisible(self.mbuf, has_npu)
        self.mbuf.setText(dict(plan.env).get(hexagon.MBUF_VARIABLE, ""))
