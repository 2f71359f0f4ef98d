"""The Experts tab: record which experts the model uses, and see what a cache would hit."""

from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QFileDialog, QProgressBar, QWidget

from layerdeck.workflows.experts import describe_trace
from layerdeck_gui.common.tasks import Tasks
from layerdeck_gui.common.theme import Theme
from layerdeck_gui.common.widgets import Button, ElidedLabel, Label, column, line_edit, named, row
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.routing import Routing
from layerdeck_gui.tune.heat_map import HeatMap
from layerdeck_gui.tune.hit_chart import HitChart

_STEPS = 1000
_NO_TRACE = (
    "Press Record to see which experts this model really uses. It takes a short run and no GPU, "
    "and keeps none of the text."
)
_NO_WEIGHTS = (
    "Only the header is here, so the hit rate is the range that was posted for other models."
)


class ExpertsTab(QWidget):
    def __init__(self, document: Document, routing: Routing, tasks: Tasks, theme: Theme) -> None:
        super().__init__()
        self._document, self._routing = document, routing
        self.prompt = line_edit(
            "Your own prompt", "Your own prompt, or leave it for six varied ones"
        )
        self.record = Button("Record", self._toggle, hint="Unloads a running model first")
        hint = "A file that llama-server wrote under LLAMA_MOE_CACHE_TRACE"
        self._import = Button("Import a trace…", self._ask_for_trace, hint=hint)
        self.progress = named(QProgressBar(maximum=_STEPS, textVisible=False), "Recording")
        self._sorted = QCheckBox("Busiest first")
        self._sorted.setChecked(True)
        self.status = ElidedLabel(tone="muted")
        self.empty = Label(tone="muted", wrap=True)
        self.empty.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.map = HeatMap(document, theme)
        self.chart = HitChart(document, routing, tasks, theme)
        left = column(
            row((self.prompt, 1), self.record, self._import),
            self.progress,
            (self.map, 1),
            (self.empty, 1),
            row((self.status, 1), self._sorted),
            spacing=4,
        )
        self.setLayout(row((left, 5), (self.chart, 3), margin=4, spacing=14))
        self._sorted.toggled.connect(self._show)
        routing.trace_changed.connect(self._show)
        routing.progressed.connect(lambda done: self.progress.setValue(int(done * _STEPS)))

    def _toggle(self) -> None:
        if self._routing.is_recording:
            self._routing.stop_recording()
        else:
            self._routing.record([text] if (text := self.prompt.text().strip()) else [])

    def _ask_for_trace(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Import a server's trace")[0]:
            self._routing.import_trace(Path(name))

    def _show(self) -> None:
        routing, model = self._routing, self._document.plan.model
        trace = routing.trace
        self.record.setText("Stop" if routing.is_recording else "Record")
        self.record.setEnabled(model.is_moe and bool(model.files))
        self._import.setEnabled(model.is_moe)
        self.progress.setVisible(routing.is_recording)
        self.map.show_trace(trace, self._sorted.isChecked())
        for widget in (self.map, self._sorted):
            widget.setVisible(trace is not None)
        self.empty.setVisible(trace is None)
        self.empty.setText("" if not model.is_moe else _NO_TRACE if model.files else _NO_WEIGHTS)
        if routing.problem:
            self.status.say(routing.problem, "error")
        else:
            self.status.say(describe_trace(trace) if trace else "", "muted")
