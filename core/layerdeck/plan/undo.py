"""Undo and redo."""

from collections import deque
from typing import NamedTuple

from layerdeck.plan.plan import Plan

_DEPTH = 200


class _Step(NamedTuple):
    label: str
    plan: Plan  # the plan that taking this step restores


class History:
    """Named steps. Edits that share a gesture, such as one sweep of a slider, are one step."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._undo: deque[_Step] = deque(maxlen=_DEPTH)
        self._redo: list[_Step] = []
        self._gesture: object = None

    @property
    def undo_label(self) -> str | None:
        return self._undo[-1].label if self._undo else None

    @property
    def redo_label(self) -> str | None:
        return self._redo[-1].label if self._redo else None

    def apply(self, plan: Plan, label: str, gesture: object = None) -> bool:
        """Record an edit, and say whether it changed anything."""
        if plan == self.plan:
            return False
        continued = gesture is not None and gesture == self._gesture
        before = self._undo.pop().plan if continued else self.plan
        if plan != before:
            self._undo.append(_Step(label, before))
        self.plan = plan
        # A gesture that is back at its start has left no step for its next edit to replace.
        self._gesture = gesture if plan != before else None
        self._redo.clear()
        return True

    def amend(self, plan: Plan) -> None:
        """Make this the result of the last step, or else the start."""
        self.plan = plan

    def undo(self) -> None:
        if self._undo:
            label, plan = self._undo.pop()
            self._redo.append(_Step(label, self.plan))
            self.plan, self._gesture = plan, None

    def redo(self) -> None:
        if self._redo:
            label, plan = self._redo.pop()
            self._undo.append(_Step(label, self.plan))
            self.plan, self._gesture = plan, None
