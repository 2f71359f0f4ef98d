"""Watches a run's cards through their drivers."""

import time
from collections.abc import Callable, Collection, Sequence

from layerdeck.base.units import MIB, format_size
from layerdeck.hardware.drivers import free_by_driver
from layerdeck.hardware.machine import Device

_FULL = 128 * MIB
_SECONDS_BETWEEN_LOOKS = 5


class Cards:
    def __init__(
        self, offered: Sequence[Device], used: Collection[str], warn: Callable[[str], object]
    ) -> None:
        self._offered, self._used, self._warn = offered, used, warn
        self._next_look = 0.0
        self._has_warned = False

    def free(self) -> dict[str, int]:
        """By device, where the system tells it."""
        found = free_by_driver(self._offered)
        return {name: nbytes for name, nbytes in found.items() if name in self._used}

    def watch_for_spill(self) -> None:
        """Windows and AMD's Linux driver move what doesn't fit to system memory, with no error."""
        if self._has_warned or time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        for name, free in self.free().items():
            if free < _FULL:
                self._has_warned = True
                self._warn(
                    f"{name} has only {format_size(free)} left, so its driver may be spilling into "
                    "system memory, which is many times slower. Close other programs, or Fit again."
                )
