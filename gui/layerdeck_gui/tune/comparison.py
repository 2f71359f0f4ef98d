"""The open plan beside another."""

from pathlib import Path

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox, QTreeWidgetItem, QWidget

from layerdeck.base.cancel import Check
from layerdeck.library.sources import load_plan
from layerdeck.plan.plan import Plan
from layerdeck.workflows.comparing import Difference, compare_plans
from layerdeck.workflows.named_plans import all_plans
from layerdeck_gui.common.tasks import Latest, Tasks
from layerdeck_gui.common.widgets import Button, ElidedLabel, Label, column, named, row, table, tip
from layerdeck_gui.state.document import Document
from layerdeck_gui.state.setup import Setup

_EMPTY = "Keep this plan and then change it, or choose a saved one, to see what differs."
_LONGEST_CELL = 60


class ComparisonTab(QWidget):
    def __init__(self, document: Document, setup: Setup, tasks: Tasks) -> None:
        super().__init__()
        self._document, self._setup = document, setup
        self._comparing = Latest(tasks)
        self._kept: Plan | None = None
        self._other: Plan | Path | None = None
        self._choices: list[Plan | Path] = []
        self.other = named(QComboBox(placeholderText="another plan"), "The other plan")
        keep = Button("Keep this plan", lambda: self.keep(self._document.plan))
        self.table = table("Differences", ("", "", "The other plan", "This plan"))
        self.status = ElidedLabel(_EMPTY, "muted")
        controls = row(Label("Compare with"), (self.other, 1), keep, (self.status, 2))
        self.setLayout(column(controls, (self.table, 1), margin=4))
        self.other.activated.connect(self._choose)
        document.settled.connect(self._compare)

    def keep(self, plan: Plan) -> None:
        self._kept = self._other = plan
        self._list_choices()
        self._compare()

    def showEvent(self, event: QShowEvent) -> None:
        self._list_choices()
        self._compare()

    def _list_choices(self) -> None:
        self._choices = [*filter(None, [self._kept]), *all_plans()]
        self.other.clear()
        self.other.addItems(
            [one.stem if isinstance(one, Path) else "The kept plan" for one in self._choices]
        )
        if self._other is not None and self._other in self._choices:
            self.other.setCurrentIndex(self._choices.index(self._other))

    def _choose(self, position: int) -> None:
        self._other = self._choices[position]
        self._compare()

    def _compare(self) -> None:
        other, plan, sizer = self._other, self._document.plan, self._setup.sizer
        if other is None or not self.isVisible():
            return

        def compare(check: Check) -> list[Difference]:
            return compare_plans(
                sizer, load_plan(other) if isinstance(other, Path) else other, plan, check
            )

        self._comparing.submit(compare, self._show, lambda text: self.status.say(text, "error"))

    def _show(self, differences: list[Difference]) -> None:
        self.table.clear()
        self.status.say("Only what differs is listed.", "muted")
        section = ""
        for difference in differences:
            cells = [
                text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…"
                for text in difference
            ]
            item = QTreeWidgetItem(
                self.table, ["" if section == cells[0] else cells[0], *cells[1:]]
            )
            section = cells[0]
            for position in (2, 3):
                item.setToolTip(position, tip(difference[position]))
