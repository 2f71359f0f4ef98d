"""The Rules tab: type overrides, and see on the map what each one really takes."""

from PySide6.QtCore import QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QPlainTextEdit, QTreeWidgetItem, QWidget

from layerdeck.base.errors import InputError
from layerdeck.base.units import format_size
from layerdeck.model.model import Model
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.groups import Selection, describe
from layerdeck.plan.plan import Plan
from layerdeck.plan.rules import RuleReport, inspect_rules
from layerdeck.plan.spec import Override
from layerdeck.workflows.rules import apply_rules, read_rules
from layerdeck_gui.common.tasks import Latest, Tasks
from layerdeck_gui.common.theme import Theme, fixed_font
from layerdeck_gui.common.widgets import Button, Label, column, named, row, table, tip
from layerdeck_gui.state.document import Document

_TYPING_MS = 250
_LOST = 2


def _inspect(text: str, model: Model) -> tuple[list[RuleReport], list[str]]:
    repairs: list[str] = []
    return inspect_rules(read_rules(text, repairs), model), repairs


class RulesTab(QWidget):
    def __init__(self, document: Document, tasks: Tasks, theme: Theme) -> None:
        super().__init__()
        self._document, self._theme = document, theme
        self._inspecting = Latest(tasks)
        self._source: tuple[Plan, tuple[Override, ...]] | None = None
        self.reports: list[RuleReport] = []
        self.editor = named(QPlainTextEdit(), "Override rules")
        self.editor.setFont(fixed_font())
        self.editor.setTabChangesFocus(True)
        self.editor.setPlaceholderText("One rule a line, such as exps=CPU. The first match wins.")
        self.apply = Button("Apply these rules", self._apply)
        self.table = table("What each rule takes", ("Rule", "Wins", "Loses", "Takes"), stretch=0)
        self.verdict = Label(wrap=True)
        left, right = column(self.editor, self.apply), column((self.table, 1), self.verdict)
        self.setLayout(row((left, 2), (right, 3), margin=4, spacing=10))
        self._timer = QTimer(self, singleShot=True, interval=_TYPING_MS)
        self._timer.timeout.connect(self._inspect)
        self.editor.textChanged.connect(self._outdate)
        self.table.itemClicked.connect(self._light_up)
        self.table.currentItemChanged.connect(
            lambda item: self._light_up(item, 0) if item else None
        )
        document.model_changed.connect(self._forget_reports)
        document.plan_changed.connect(self._show_plan)

    def show_source(self, plan: Plan, rules: tuple[Override, ...]) -> None:
        """Keep the rules as they were written, for as long as the plan is the one they gave."""
        self._source = (plan, rules)
        self._show_plan()

    def showEvent(self, event: QShowEvent) -> None:
        self._show_plan()

    def _show_plan(self) -> None:
        if self.isVisible() and self._document.is_open:
            plan, source = self._document.plan, self._source
            rules = source[1] if source and source[0] == plan else compile_plan(plan).overrides
            self.editor.setPlainText("\n".join(map(str, rules)))

    def _outdate(self) -> None:
        self.apply.setEnabled(False)
        self._inspecting.cancel()
        self._timer.start()

    def _inspect(self) -> None:
        text, model = self.editor.toPlainText(), self._document.plan.model
        self._inspecting.submit(lambda _: _inspect(text, model), self._show_reports, self._refuse)

    def _forget_reports(self) -> None:
        """They hold the numbers of one model's tensors, as does any that is on its way."""
        self._inspecting.cancel()
        self.apply.setEnabled(False)
        self.table.clear()
        self.reports = []

    def _refuse(self, message: str) -> None:
        self._forget_reports()
        self.verdict.say(message, "error")

    def _show_reports(self, result: tuple[list[RuleReport], list[str]]) -> None:
        self.reports, repairs = result
        model = self._document.plan.model
        self.table.clear()
        for report in self.reports:
            size = format_size(sum(model.tensors[index].nbytes for index in report.won))
            what = describe(model, Selection(report.won))[:36]
            takes = f"{what} · {size}" if report.won else "nothing"
            counts = (str(len(report.won)), str(len(report.lost)))
            item = QTreeWidgetItem([str(report.rule), *counts, takes])
            item.setToolTip(0, tip("\n".join((str(report.rule)[:500], *report.mistakes))))
            if report.mistakes:
                item.setIcon(0, self._theme.icon("alert", "warning"))
            self.table.addTopLevelItem(item)
        remarks = [*repairs, *(mistake for report in self.reports for mistake in report.mistakes)]
        hint = "Click a rule, or its Loses count, to light those tensors up on the map."
        self.verdict.say(remarks[0] if remarks else hint, "warning" if remarks else "muted")
        self.apply.setEnabled(True)

    def _light_up(self, item: QTreeWidgetItem, section: int) -> None:
        report = self.reports[self.table.indexOfTopLevelItem(item)]
        self._document.select(Selection(report.lost if section == _LOST else report.won))
        if report.mistakes:
            self.verdict.say(" ".join(report.mistakes), "warning")

    def _apply(self) -> None:
        plan, rules = self._document.plan, tuple(report.rule for report in self.reports)
        try:
            applied = apply_rules(plan, rules)
        except InputError as error:
            self.verdict.say(str(error), "error")
            return
        self._source = (applied, rules)
        self._document.edit(applied, "Apply rules")
