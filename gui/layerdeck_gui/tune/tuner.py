"""The tuner: one button, its trials as they come, and then before and after."""

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QSpinBox, QTreeWidgetItem

from layerdeck.tune.tuner.choices import GOALS, Speeds
from layerdeck_gui.common.widgets import (
    Button,
    Card,
    ElidedLabel,
    Label,
    column,
    named,
    row,
    table,
    tip,
)
from layerdeck_gui.state.app_state import AppState

if TYPE_CHECKING:  # slow to import
    from layerdeck.workflows.tuning import Tried, Tuned, Tuning

_INTRODUCTION = "Tries the cache, micro-batch, load mode, threads and drafts by real runs."
_KV_HINT = "Also try another KV cache type, which can cost quality. The context never changes."


def _item(title: str, speeds: Speeds | None, hint: str = "") -> QTreeWidgetItem:
    figures = [f"{speeds.generation:,.1f}", f"{speeds.prompt:,.0f}"] if speeds else ["failed", ""]
    item = QTreeWidgetItem([title, *figures])
    for position in range(3):
        item.setToolTip(position, tip(hint or title))
        if position:
            item.setTextAlignment(
                position, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
            )
    return item


class TunerCard(Card):
    applied = Signal(object)  # the plan as it was before

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self._state, self._document = state, state.document
        self.tuning: Tuning | None = None
        self.tuned: Tuned | None = None
        self.goal = named(QComboBox(), "Goal")
        for key, goal in GOALS.items():
            self.goal.addItem(goal.title, key)
        self.minutes = named(QSpinBox(minimum=1, maximum=600, value=10, suffix=" min"), "Minutes")
        self.kv_type = QCheckBox("KV type too")
        self.kv_type.setToolTip(tip(_KV_HINT))
        self.start = Button("Tune", self._toggle, "primary", "Unloads a running model first")
        self.table = table("Trials", ("Tokens a second", "Generation", "Prompts"), 0)
        self.table.setMinimumHeight(60)
        self.table.setWordWrap(False)
        self.status = ElidedLabel(_INTRODUCTION, "muted")
        self.apply = Button("Apply", self._apply, "primary", "One step of Undo takes it back")
        self.apply.hide()
        controls = row(
            Label("Tuner", "heading"), None, self.goal, self.minutes, self.kv_type, self.start
        )
        self.setLayout(
            column(
                controls, (self.table, 1), row((self.status, 1), self.apply), margin=10, spacing=4
            )
        )
        state.running.claimed.connect(self._give_way)
        state.document.opened.connect(self._forget)
        state.document.plan_changed.connect(self._show_apply)

    def _toggle(self) -> None:
        from layerdeck.workflows.tuning import Options, Tuning

        if self.tuning:
            self.cancel()
            return
        state, post = self._state, self._state.tasks.post
        options = Options(self.minutes.value(), self.goal.currentData(), self.kv_type.isChecked())
        self._forget()
        tuning = Tuning(
            self._document.plan, state.setup.sizer, options, frozenset(state.running.agreed)
        )
        tuning.on_status = lambda text: post(self.status.say, text, "muted")
        tuning.on_trial = partial(post, self._add_trial)
        self._show_busy(tuning)
        # Checked first, so that a running model isn't unloaded for nothing.
        state.tasks.run(tuning.check_it_can_run, lambda _: self._run(tuning), self._fail)

    def _run(self, tuning: "Tuning") -> None:
        wait_until_unloaded = self._state.running.claim(self)

        def work() -> "Tuned":
            wait_until_unloaded()
            return tuning.run()

        self._state.tasks.run(work, self._show_result, self._fail, self._ended)

    def _show_busy(self, tuning: "Tuning | None") -> None:
        self.tuning = tuning
        self.start.setText("Stop" if tuning else "Tune")
        for control in (self.goal, self.minutes, self.kv_type):
            control.setEnabled(tuning is None)

    def _fail(self, text: str) -> None:
        self._show_busy(None)
        self.status.say(text, "error")

    def _ended(self) -> None:
        if self.tuning and not self.tuned:
            self.status.say("Stopped.", "muted")
        self._show_busy(None)
        self._state.speeds.reload()

    def _add_trial(self, tried: "Tried") -> None:
        self.table.addTopLevelItem(_item(tried.title, tried.trial.speeds, tried.trial.error))
        self.table.scrollToBottom()

    def _show_result(self, tuned: "Tuned") -> None:
        if tuned.baseline.model.fingerprint != self._document.plan.model.fingerprint:
            return
        self.tuned = tuned
        rows = [_item("Before: your plan", tuned.before)]
        if tuned.own_fit:
            rows.append(_item("llama.cpp's own --fit", tuned.own_fit.speeds, tuned.own_fit.error))
        if tuned.best != tuned.baseline:
            rows.append(_item("After: tuned", tuned.after))
        for item in rows:
            font = item.font(0)
            font.setBold(True)
            for position in range(3):
                item.setFont(position, font)
        notes = [QTreeWidgetItem([text]) for text in (*tuned.why, "Trials:")]
        trials = [_item(title, trial.speeds, trial.error) for title, _, trial in tuned.tried]
        self.table.clear()
        self.table.addTopLevelItems([*rows, *notes, *trials])
        for note in notes:
            note.setFirstColumnSpanned(True)
            note.setToolTip(0, tip(note.text(0)))
        self.status.say(
            tuned.summary, "good" if tuned.best != tuned.baseline and tuned.judgement else ""
        )
        self._show_apply()

    def _show_apply(self) -> None:
        tuned, plan = self.tuned, self._document.plan
        is_offered = (
            tuned
            and tuned.best not in (tuned.baseline, plan)
            and tuned.best.model.source == plan.model.source
        )
        self.apply.setVisible(bool(is_offered))

    def _apply(self) -> None:
        if self.tuned:
            self.applied.emit(self._document.plan)
            self._document.edit(self.tuned.best, "Apply the tuned plan")

    def _forget(self) -> None:
        self.cancel()
        self.tuned = None
        self.table.clear()
        self.status.say(_INTRODUCTION, "muted")
        self.apply.hide()

    def _give_way(self, owner: object) -> None:
        if owner is not self:
            self.cancel()

    def cancel(self, wait: bool = False) -> None:
        if self.tuning and wait:
            self.tuning.cancel()
        elif self.tuning:
            self._state.tasks.run(self.tuning.cancel)
