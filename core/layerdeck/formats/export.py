"""Every format that a plan can be written in."""

from collections.abc import Callable
from typing import NamedTuple

from layerdeck.formats import shell_export
from layerdeck.formats.dialect import Dialect
from layerdeck.formats.exported import Exported
from layerdeck.plan.plan import Plan


class Format(NamedTuple):
    title: str
    suffix: str
    write: Callable[[Plan, Dialect], Exported]


FORMATS = {
    "bash": Format("llama-server, bash", ".sh", shell_export.to_bash),
    "args": Format("Arguments as JSON", ".json", shell_export.to_args),
}
