"""Common GPUs, with their makers' figures for memory and bandwidth."""

import re
import tomllib
from functools import cache
from importlib import resources
from typing import NamedTuple

from layerdeck.base.units import GIB
from layerdeck.hardware.backends import identify
from layerdeck.hardware.machine import Device, Machine

# These words tell apart cards of the same number, so a match must have them too.
_VARIANTS = {"laptop", "mobile", "ti", "super", "xt", "xtx", "gre", "max", "ultra"}


class Entry(NamedTuple):
    title: str
    backend: str  # the name of any device of that back end
    gib: float
    bandwidth: float  # GB/s
    integrated: bool = False

    def device(self, machine: Machine) -> Device:
        """This card as the machine's next device. Its driver's share is taken off."""
        backend = identify(self.backend)[1]
        return Device(
            machine.free_name(backend),
            int(self.gib * GIB) - backend.overhead,
            self.title,
            overhead=backend.overhead,
            bandwidth=self.bandwidth,
            integrated=self.integrated,
        )


@cache
def entries() -> tuple[Entry, ...]:
    text = (resources.files("layerdeck_resources") / "gpus.toml").read_text(encoding="utf-8")
    return tuple(Entry(*row) for row in tomllib.loads(text)["cards"])


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]*[0-9]+|[a-z]+", re.sub(r"\(.*?\)", "", text.lower())))


def look_up(description: str, total: int = 0) -> Entry | None:
    """The entry for a driver's name of a card, such as 'NVIDIA GeForce RTX 3090 Ti'."""
    words = _words(description)
    needed = words & _VARIANTS
    fitting = [entry for entry in entries() if needed <= _words(entry.title) <= words]
    # The most specific title wins, and among equals the one nearest in memory.
    return max(
        fitting, key=lambda e: (len(_words(e.title)), -abs(e.gib * GIB - total)), default=None
    )
