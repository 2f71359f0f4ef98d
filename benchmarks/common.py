"""What every benchmark shares. Importing it makes the tests' `support` package importable."""

import platform
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent
if str(ROOT / "tests") not in sys.path:
    sys.path.append(str(ROOT / "tests"))

from support.plans import random_plan  # noqa: E402
from support.skeletons import write_skeleton  # noqa: E402

__all__ = ["ROOT", "hardware", "print_row", "print_table", "random_plan", "write_skeleton"]


def hardware() -> str:
    memory = psutil.virtual_memory().total / 2**30
    return f"{platform.system()} {platform.machine()}, {psutil.cpu_count()} cores, {memory:.0f} GiB"


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Iterable[object]] = ()) -> None:
    """A Markdown table; each row appears as soon as it is ready."""
    print_row(headings)
    print_row("---" for _ in headings)
    for row in rows:
        print_row(row)
