"""The memory limits of containers and units, each in the units of the program that sets it."""

import re
from collections.abc import Iterable

from layerdeck.base.units import MAX_SIZE
from layerdeck.formats.shells.reader import MOST_CHARACTERS

SYSTEMD_KEYS = ("MemoryMax", "MemoryHigh", "MemoryLimit")
_KUBERNETES_KEY = "limits.memory"
_NUMBER = r"([0-9]{1,19}(?:\.[0-9]{1,12})?)"
_DOCKER = re.compile(rf"(?i){_NUMBER} ?([kmgtp]?)i?b?")  # Compose and Podman too
_SYSTEMD = re.compile(rf"{_NUMBER} ?(?:([KMGTP])|B?)")
_KUBERNETES = re.compile(rf"{_NUMBER}([kMGTP]?|[KMGTP]i)")
_STATED = re.compile(
    r"""(?:\b(Memory(?:Max|High|Limit)) *=|\blimits"?:(?:(?!requests)[^}]){0,300}?\bmemory"?:)"""
    r""" *["']?([^\n"';,}#]{1,80})"""
)


def _bytes(key: str, value: str) -> int | None:
    syntax = _SYSTEMD if key in SYSTEMD_KEYS else _KUBERNETES if key == _KUBERNETES_KEY else _DOCKER
    if not (found := syntax.fullmatch(value)):
        return None
    unit = found[2] or ""
    # Only Kubernetes tells 8G, which is decimal, from 8Gi.
    base = 1000 if syntax is _KUBERNETES and not unit.endswith("i") else 1024
    power = " KMGTP".index(unit[:1].upper() or " ")
    return min(int(float(found[1]) * base**power), MAX_SIZE)


def lowest_limit(limits: Iterable[tuple[str, str]], repairs: list[str]) -> int | None:
    """The bytes that the strictest of these keys and values allows."""
    sizes = []
    for key, value in limits:
        size = _bytes(key, value)
        if size is None and value not in ("infinity", "-1"):
            repairs.append(f"The memory limit {key}={value:.80} was left out, as it is no size.")
        elif size or (size == 0 and key in SYSTEMD_KEYS):  # To a container, 0 is no limit.
            sizes.append(size)
    return min(sizes, default=None)


def stated_limit(text: str, repairs: list[str]) -> int | None:
    """The limit in a text whose structure is not read, such as Kubernetes' or Nix's."""
    text = re.sub(r"(?m)^[ \t]*#.*", "", text[:MOST_CHARACTERS])
    limits = [(key or _KUBERNETES_KEY, value.strip()) for key, value in _STATED.findall(text)]
    if limits and len(re.findall(r"\bimage: *\S|\bsystemd\.services\.", text)) > 1:
        listed = ", ".join(value for _, value in limits)
        repairs.append(f"The memory limit of {listed:.80} was left out, as it may be another's.")
        return None
    return lowest_limit(limits, repairs)
