"""A log explained, for both front ends: somebody's saved log, or that of a run of ours."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

from layerdeck.base.cancel import Check, never_cancelled
from layerdeck.base.errors import EngineError, InputError
from layerdeck.base.units import format_size
from layerdeck.explain import account
from layerdeck.explain.account import Shortage, TooLittleError
from layerdeck.explain.machine import NO_MACHINE
from layerdeck.explain.nearest import corrected, corrections, nearest_fit
from layerdeck.explain.rebuild import Rebuilt, rebuild
from layerdeck.fit.goals import Fitted
from layerdeck.formats.llamacpp.server_log.starts import ServerLog, Start, read_server_log
from layerdeck.hardware.buffers import Buffer
from layerdeck.hardware.machine import Machine
from layerdeck.memory.figures import Figures, Verdict
from layerdeck.memory.notes import Note
from layerdeck.memory.sizer import Sizer
from layerdeck.memory.verdict import verdict_sentence
from layerdeck.plan.plan import Plan
from layerdeck.workflows.assemble import Request
from layerdeck.workflows.notes import flag_notes


@dataclass(frozen=True)
class Explanation:
    buffers: tuple[Buffer, ...]  # as the log has them
    free: dict[str, int]  # by device, before the load
    shortage: Shortage | None
    notes: tuple[Note, ...]  # the first says how the load ended
    guessed: tuple[str, ...] = ()  # what the plans below rest on, beyond the log
    rebuilt: Figures | None = None  # of the plan that the log was written by
    nearest: Fitted[Figures] | None = None  # only if one is within the machine's memory

    @property
    def remedy(self) -> Note | None:
        """What the nearest plan changes, and how sure it is. Guesses are never green."""
        if self.nearest is None:
            return None
        figures = self.nearest.figures
        changes = " ".join(self.nearest.changes) or "Nothing needs to change."
        if figures.verdict is not Verdict.FITS:
            return Note("warning", f"{changes} {verdict_sentence(figures)}")
        if self.shortage and not self.nearest.changes:
            text = (
                "The rebuilt plan is within the machine's memory as it is, so it or the machine "
                "differs from the one that ran out."
            )
            return Note("warning", text)
        if self.guessed:
            return Note("warning", f"{changes} That fits only if the guesses hold.")
        return Note("info", f"{changes} That fits.")

    @property
    def all_notes(self) -> list[Note]:
        """How the load ended comes first, and the remedy last."""
        notes = [*self.notes, *(Note("warning", f"Guessed: {text}") for text in self.guessed)]
        if self.nearest and self.remedy:
            notes += (*flag_notes(self.nearest.figures.plan), self.remedy)
        return notes

    @property
    def changed_plan(self) -> Plan | None:
        """The nearest plan, unless the log's own needs no change."""
        return self.nearest.figures.plan if self.nearest and self.nearest.changes else None


def open_log(text: str, origin: str = "The text") -> ServerLog:
    if log := read_server_log(text):
        return log
    raise InputError(f"{origin} is no log of llama.cpp loading a model.")


def read_only(log: ServerLog, machine: Machine | None = None) -> Explanation:
    """All that needs no model and no engine. `machine` sizes the devices that the log doesn't."""
    start, machine = log.last, machine or NO_MACHINE
    return Explanation(
        account.logged_buffers(start, machine),
        account.free_memory(start, machine),
        account.shortage_of(start, machine),
        tuple(account.log_notes(log, machine)),
    )


def _with_notes(explanation: Explanation, *notes: Note) -> Explanation:
    return replace(explanation, notes=(*explanation.notes, *notes))


def _overflows(figures: Figures) -> Iterator[Note]:
    """The log stops at the first failure, but the plan's figures go on to the end."""
    for name, usage in figures.usage.items():
        if (over := usage.used - usage.device.capacity) > 0:
            yield Note(
                "info",
                f"The whole plan needs {format_size(usage.used)} on {name}, which has "
                f"{format_size(usage.device.capacity)}: {format_size(over)} too much.",
            )


def with_remedy(
    told: Explanation, start: Start, rebuilt: Rebuilt, sizer: Sizer, check: Check
) -> Explanation:
    figures = sizer.size(rebuilt.plan, check)
    found = corrections(rebuilt, figures, start, told.shortage)
    guessed = [
        f"{c.device} needs {format_size(c.nbytes)} more headroom, as {c.reason}." for c in found
    ]
    told = replace(told, guessed=(*rebuilt.guessed, *guessed), rebuilt=figures)
    remarks = (Note("warning", remark) for remark in rebuilt.remarks)
    told = _with_notes(told, *remarks, *_overflows(figures))
    if start.has_failed and not (start.failure or start.killed):
        return told  # Memory was not the cause, so a plan that fits is no remedy.
    try:
        fitted = nearest_fit(sizer, corrected(rebuilt.plan, found), check)
    except (EngineError, InputError) as error:
        return _with_notes(told, Note("error", f"No plan could be fitted: {error}"))
    if not fitted.accepted:
        return _with_notes(told, Note("error", fitted.shortfall))
    if start.killed and not start.failure and not fitted.changes:
        text = "The plan is within the machine's memory, so the log doesn't show what to change."
        return _with_notes(told, Note("warning", text))
    return replace(told, nearest=fitted)


def _other_build(start: Start, sizer: Sizer) -> tuple[str, ...]:
    """The built-in engine is compiled without a number, and calls itself build 0 or 1."""
    number = start.facts.build or 0
    if number <= 1 or str(number) in sizer.build.version:
        return ()
    return (
        f"The log's build {number} takes the same flags and memory as {sizer.build.title}. To be "
        "sure, choose its llama-server as the build (--server).",
    )


def explain(
    log: ServerLog,
    request: Request,
    sizer: Sizer,
    here: Callable[[], Machine] | None = None,
    check: Check = never_cancelled,
) -> Explanation:
    """`here` gives the machine at hand, which is asked only for what the log doesn't tell.

    Raises InputError only if a model that the user has named can't be used with the request.
    """
    told = read_only(log, request.machine)
    try:
        rebuilt = rebuild(log, request, cache(here or request.build.detect_machine))
    except TooLittleError as error:
        return _with_notes(told, Note("warning", str(error)))
    except InputError as error:
        if request.source:
            raise
        return _with_notes(told, Note("warning", f"The plan could not be rebuilt: {error}"))
    rebuilt = replace(rebuilt, guessed=(*rebuilt.guessed, *_other_build(log.last, sizer)))
    return with_remedy(told, log.last, rebuilt, sizer, check)
