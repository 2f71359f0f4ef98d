"""Undo and redo."""

from collections import deque

from layerdeck.plan.plan import Plan

_DEPTH = 200


class History:
    """Named steps. Edits that share a gesture, such as one sweep of a slider, are one step."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._undo: deque[tuple[str, Plan]] = deque(maxlen=_DEPTH)
        self._redo: list[tuple[str, Plan]] = []
        self._gesture: object = None

    @property
    def undo_label(self) -> str | None:
        return self._undo[-1][0] if self._undo else None

    @property
    def redo_label(self) -> str | None:
        return self._redo[-1][0] if self._redo else None

    def apply(self, plan: Plan, label: str, gesture: object = None) -> bool:
        """Record an edit, and say whether it changed anything."""
        if plan == self.plan:
            return False
        continued = gesture is not None and gesture == self._gesture
        before = self._undo.pop()[1] if continued else self.plan
        if plan != before:
            self._undo.append((label, before))
        self.plan, self._gesture = plan, gesture if plan != before else None
        self._redo.clear()
        return True

    def undo(self) -> None:
        if self._undo:
            label, plan = self._undo.pop()
            self._redo.append((label, self.plan))
            self.plan, self._gesture = plan, None

    def redo(self) -> None:
        if self._redo:
            label, plan = self._redo.pop()
            self._undo.append((label, self.plan))
            self.plan, self._gesture = plan, None
