"""Reads the tables of memory by device that llama.cpp prints when it fits and when it ends.

Mirrors fit.cpp: common_memory_breakdown_print
"""

import re
from dataclasses import dataclass, field

from layerdeck.base.units import MIB

HOST_ROW = "Host"
_HEAD = "| memory breakdown [MiB]"
_NUMBER = "[0-9]{1,12}"
_ROW = re.compile(
    rf"\| +- (?P<name>[^\s|]{{1,400}})(?: \((?P<description>[^|]{{0,400}})\))? *\|"
    rf"(?: *(?P<total>{_NUMBER}) = +(?P<free>{_NUMBER}) \+ \()? *{_NUMBER} ="
    rf" +(?P<weights>{_NUMBER}) \+ +(?P<context>{_NUMBER}) \+ +(?P<compute>{_NUMBER})\b"
)


@dataclass(frozen=True)
class Row:
    """A device, the host, or a buffer type of neither. The table rounds down to whole MiB."""

    name: str
    weights: int
    context: int  # with the expert cache
    compute: int
    description: str = ""
    total: int | None = None  # of the device; the host's row has none
    free: int | None = None

    @property
    def used(self) -> int:
        return self.weights + self.context + self.compute


def parse_row(line: str) -> Row | None:
    found = _ROW.search(line)
    if not found:
        return None
    parts = ("weights", "context", "compute", "total", "free")
    sizes = {part: int(found[part]) * MIB for part in parts if found[part]}
    return Row(found["name"], description=found["description"] or "", **sizes)


@dataclass
class Table:
    by_the_fitter: bool
    rows: list[Row] = field(default_factory=list)

    @property
    def is_forecast(self) -> bool:
        """Whether it was printed before the load, so that its buffers are not yet allocated."""
        return self.by_the_fitter or any(
            row.free + row.used > row.total
            for row in self.rows
            if row.total is not None and row.free is not None
        )

    def free_before_loading(self) -> dict[str, int]:
        is_forecast = self.is_forecast
        return {
            row.name: row.free if is_forecast else row.free + row.used
            for row in self.rows
            if row.free is not None
        }


class Tables:
    def __init__(self) -> None:
        self.found: list[Table] = []
        self._fitting = False

    @property
    def most_telling(self) -> Table | None:
        """A measurement, or else the first forecast, which is of the command as it was given."""
        tables = [table for table in self.found if table.rows]
        measured = [table for table in tables if not table.is_forecast]
        return next(iter(measured or tables), None)

    def feed(self, line: str) -> None:
        if "getting device memory data" in line or "fitting params to device memory" in line:
            self._fitting = True
        elif "fitting params to free memory took" in line or "model loaded" in line:
            self._fitting = False
        elif _HEAD in line:
            self.found.append(Table(self._fitting))
        elif row := parse_row(line):
            if not self.found:
                self.found.append(Table(self._fitting))
            self.found[-1].rows.append(row)
