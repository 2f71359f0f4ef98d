"""Reads the dry run that llama-server makes before it loads, when --fit is on.

Mirrors fit.cpp: common_params_fit_impl, common_fit_params
"""

import re
from enum import Enum, auto

from layerdeck.formats.llamacpp.load_log import parse_flash_attention, parse_line
from layerdeck.formats.llamacpp.server_log.breakdown import HOST_ROW, Row, parse_row

_BEGINS = re.compile(r"params_fit_impl: getting device memory data for initial parameters")
_FITTER_ENDS = re.compile(r"\b(common_fit_params|llama_params_fit): ")
_OPENS_MODEL = re.compile(r"llama_model_loader: loaded meta data")
_MAPS_WEIGHTS = re.compile(r"loading model tensors.*\((mmap = true|load_mode = (?!none))")
_TABLE = re.compile(r"memory_breakdown_print: \|(.*)")
_COLUMNS = re.compile(r"\[MiB\] *\| *total +free +self +model +context +compute +unaccounted *\|")
_ERROR = re.compile(r"(?:[0-9.]+ )?E (?:\w+_\w+: |error loading model[\w ]*: )*(.+)")
_BAD_ARGUMENT = re.compile(r'error while handling argument "([^"]+)": (.+)')
_LONGEST_REASON = 300


class Stage(Enum):
    STARTING = auto()
    DRY_RUN = auto()
    TABLE = auto()
    SIZED = auto()
    REFUSED = auto()
    UNREADABLE = auto()  # it has gone on to load, or its table is not one that we know


class FitLog:
    """Takes the log line by line. Once it is `finished`, the server must be stopped at once."""

    def __init__(self) -> None:
        self.stage = Stage.STARTING
        self.rows: list[Row] = []
        self.compute: dict[str, int] = {}  # by buffer, to a hundredth of a MiB
        self.expert_cache: dict[str, int] = {}
        self.flash_attention = True
        self.first_error = ""
        self._opened_model = False

    @property
    def finished(self) -> bool:
        return self.stage in (Stage.SIZED, Stage.REFUSED, Stage.UNREADABLE)

    def feed(self, line: str) -> None:
        if self.stage is Stage.STARTING:
            self._feed_start(line)
        elif self.stage is Stage.DRY_RUN:
            self._feed_dry_run(line)
        elif self.stage is Stage.TABLE:
            self._feed_table(line)

    def _feed_start(self, line: str) -> None:
        if _BEGINS.search(line):
            self.stage = Stage.DRY_RUN
        elif found := _BAD_ARGUMENT.match(line):
            self.first_error = f"{found[1]}: {found[2]}"[:_LONGEST_REASON]
            self.stage = Stage.REFUSED
        elif _FITTER_ENDS.search(line) or _loads_weights(line):
            self.stage = Stage.UNREADABLE

    def _feed_dry_run(self, line: str) -> None:
        opens_model = bool(_OPENS_MODEL.search(line))
        if table := _TABLE.search(line):
            self.stage = Stage.TABLE if _COLUMNS.search(table[1]) else Stage.UNREADABLE
        elif _FITTER_ENDS.search(line):
            self.stage = Stage.REFUSED if self.first_error else Stage.UNREADABLE
        elif _loads_weights(line) or (opens_model and self._opened_model):
            self.stage = Stage.UNREADABLE
        elif opens_model:
            self._opened_model = True
        elif error := _ERROR.match(line):
            self.first_error = self.first_error or error[1][:_LONGEST_REASON]
        elif parse_flash_attention(line) is False:
            self.flash_attention = False
        elif size := parse_line(line):
            name, part, nbytes = size
            if part == "compute":
                self.compute[name] = nbytes
            elif "MoE cache size" in line:
                self.expert_cache[name] = self.expert_cache.get(name, 0) + nbytes

    def _feed_table(self, line: str) -> None:
        """Add a row, or end the table. Only another line shows that all its rows have come."""
        if not _TABLE.search(line):
            has_host = any(row.name == HOST_ROW for row in self.rows)
            self.stage = Stage.SIZED if has_host else Stage.UNREADABLE
        elif row := parse_row(line):
            self.rows.append(row)
        else:
            self.stage = Stage.UNREADABLE


def _loads_weights(line: str) -> bool:
    """Whether a real load has begun. A dry run maps nothing and logs weights as 0 MiB."""
    if size := parse_line(line):
        _, part, nbytes = size
        return part == "weights" and nbytes > 0
    return bool(_MAPS_WEIGHTS.search(line))
