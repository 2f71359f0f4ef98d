"""Reads pasted text as far as it goes: to a plan, to a load log's buffers, or to a question."""

from dataclasses import dataclass, replace

from layerdeck.base.errors import InputError
from layerdeck.formats.importing import read_import
from layerdeck.formats.llamacpp.load_log import read_log
from layerdeck.formats.targets.results import Candidate
from layerdeck.hardware.buffers import Buffer
from layerdeck.workflows.assemble import Assembled, Request, assemble
from layerdeck.workflows.notes import flag_notes


@dataclass(frozen=True)
class Reading:
    candidates: list[Candidate]
    logged: tuple[Buffer, ...] = ()
    assembled: Assembled | None = None
    problem: str = ""

    @property
    def remarks(self) -> list[str]:
        if self.assembled is None:
            return []
        return [*self.assembled.remarks, *(note.text for note in flag_notes(self.assembled.plan))]


def read_pasted(text: str, choice: int, request: Request) -> Reading:
    """`choice` picks one of several candidates. A log is read only beside an open model."""
    logged = read_log(text, request.machine) if request.open_model and request.machine else ()
    candidates: list[Candidate] = []
    try:
        candidates = read_import(text)
        if len(candidates) == 1:
            choice = 0
        if not 0 <= choice < len(candidates):
            return Reading(candidates, logged)
        assembled = assemble(replace(request, imported=candidates[choice].flags))
        return Reading(candidates, logged, assembled)
    except InputError as error:
        return Reading(candidates, logged, problem="" if logged else str(error))
