"""Reads pasted text as far as it goes: to a plan, to a log's explanation, or to a question."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from layerdeck.base.cancel import Check, never_cancelled
from layerdeck.base.errors import InputError
from layerdeck.base.files import read_text
from layerdeck.base.units import MIB
from layerdeck.explain.explanation import Explanation, explain
from layerdeck.formats.importing import read_import
from layerdeck.formats.llamacpp.server_log.starts import read_server_log
from layerdeck.formats.llamacpp.server_log.text import read_log_file
from layerdeck.formats.targets.results import Candidate
from layerdeck.hardware.machine import Machine
from layerdeck.memory.sizer import Sizer
from layerdeck.workflows.assemble import Assembled, Request, assemble
from layerdeck.workflows.notes import flag_notes

_LONGEST_CONFIG = MIB  # A longer text with a load in it is a log and nothing else.


@dataclass(frozen=True)
class Reading:
    candidates: list[Candidate]
    assembled: Assembled | None = None
    explanation: Explanation | None = None
    problem: str = ""

    @property
    def remarks(self) -> list[str]:
        lines = [note.text for note in self.explanation.all_notes] if self.explanation else []
        if self.assembled:
            lines += self.assembled.remarks
            lines += (note.text for note in flag_notes(self.assembled.plan))
        return lines


def read_dropped(path: Path) -> str:
    """A log may be larger than other text, and may hold bytes that are no text."""
    text = read_log_file(path)
    return text if read_server_log(text) else read_text(path)


def _read_command(text: str, choice: int, request: Request) -> Reading:
    candidates: list[Candidate] = []
    try:
        candidates = read_import(text)
        if len(candidates) == 1:
            choice = 0
        if not 0 <= choice < len(candidates):
            return Reading(candidates)
        return Reading(candidates, assemble(replace(request, imported=candidates[choice].flags)))
    except InputError as error:
        return Reading(candidates, problem=str(error))


def read_pasted(
    text: str,
    choice: int,
    request: Request,
    sizer: Sizer,
    here: Callable[[], Machine],
    check: Check = never_cancelled,
) -> Reading:
    """`choice` picks one of several candidates, and `here` gives the machine at hand."""
    log = read_server_log(text)
    explanation = explain(log, request, sizer, here, check) if log else None
    if explanation and (explanation.rebuilt or len(text) > _LONGEST_CONFIG):
        return Reading([], explanation=explanation)
    reading = _read_command(text, choice, replace(request, machine=here()))
    return replace(reading, explanation=explanation, problem="") if explanation else reading
