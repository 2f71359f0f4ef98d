"""Reads buffer sizes from llama.cpp's log, line by line or pasted whole."""

import re
from collections import Counter

from layerdeck.base.units import MIB
from layerdeck.hardware.buffers import Buffer, device_of
from layerdeck.hardware.machine import Machine

_SIZE = re.compile(r"(buffer|MoE cache) size *= *([0-9]{1,12}(?:[.,][0-9]{1,6})?) *MiB")
_HEAD = re.compile(
    r": +([A-Za-z][^ ]{1,80}) +(model|KV|RS|compute|rotation|LoRA|DSV4 \w+ state|) *$"
)
_PART_BY_KIND = {"model": "weights", "": "weights", "LoRA": "weights", "compute": "compute"}


def parse_line(line: str) -> tuple[str, str, int] | None:
    """(buffer, part, bytes) if the line gives a size."""
    size = _SIZE.search(line)
    head = size and _HEAD.search(line[: size.start()][-200:])
    if not size or not head:
        return None
    part = "context" if size[1] == "MoE cache" else _PART_BY_KIND.get(head[2], "context")
    return head[1], part, round(float(size[2].replace(",", ".")) * MIB)


class LoadLog:
    """Adds up one log's buffers. A fitter's dry runs, which have no weights, are passed over."""

    def __init__(self) -> None:
        self._loads: list[Counter[tuple[str, str]]] = [Counter()]

    def feed(self, line: str) -> None:
        if found := parse_line(line):
            name, part, size = found
            if part == "weights" and any(key[1] == "compute" for key in self._loads[-1]):
                self._loads.append(Counter())  # a draft model, or the load after a dry run
            # The compute buffer is printed anew at each reserve; other lines add up.
            load = self._loads[-1].copy()  # another thread may be reading it
            load[name, part] = size + (0 if part == "compute" else load[name, part])
            self._loads[-1] = load

    def buffers(self, machine: Machine) -> tuple[Buffer, ...]:
        sizes: Counter[tuple[str, str]] = Counter()
        for load in list(self._loads):
            weights = [size for (_, part), size in load.items() if part == "weights"]
            if any(weights) or not weights:
                sizes.update(load)
        names = dict.fromkeys(name for name, _ in sizes)
        return tuple(
            Buffer(
                name,
                device_of(name, machine),
                sizes[name, "weights"],
                sizes[name, "context"],
                sizes[name, "compute"],
            )
            for name in names
        )


def read_log(text: str, machine: Machine) -> tuple[Buffer, ...]:
    log = LoadLog()
    for line in text.splitlines():
        log.feed(line)
    return log.buffers(machine)
