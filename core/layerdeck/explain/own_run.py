"""A run of ours that ran out of memory, explained from its log."""

from collections import deque
from dataclasses import replace

from layerdeck.base.cancel import Check, never_cancelled
from layerdeck.explain import account
from layerdeck.explain.explanation import Explanation, read_only, with_remedy
from layerdeck.explain.rebuild import Rebuilt
from layerdeck.formats.llamacpp.server_log.starts import ServerLog, read_server_log
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.plan import Plan

_KEPT_LINES = 5000


class RunLog:
    """Keeps the start and the end of a run's log, for the case that the run fails."""

    def __init__(self) -> None:
        self._first: list[str] = []
        self._last: deque[str] = deque(maxlen=_KEPT_LINES)

    def add(self, line: str) -> None:
        (self._first if len(self._first) < _KEPT_LINES else self._last).append(line)

    def out_of_memory(self) -> ServerLog | None:
        """The log, if it shows an allocation that failed."""
        log = read_server_log("\n".join([*self._first, *self._last]))
        return log if log and log.last.failure else None


def explain_run(
    log: ServerLog, plan: Plan, sizer: Sizer, check: Check = never_cancelled
) -> Explanation:
    """A run of ours, whose plan is known. A device may have had less free than was planned."""
    machine = plan.machine
    for name, free in account.free_memory(log.last, machine).items():
        if name in machine.names and free < machine[name].capacity:
            machine = machine.with_device(replace(machine[name], capacity=free))
    rebuilt = Rebuilt(replace(plan, machine=machine))
    return with_remedy(read_only(log, machine), log.last, rebuilt, sizer, check)
