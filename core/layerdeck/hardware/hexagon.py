"""Qualcomm's Hexagon NPU: its variables, its tiled weights and how it packs them in chunks.

Mirrors ggml-hexagon.cpp: ggml_hexagon_init, parse_size, *_get_alloc_size, *_alloc_buffer_n_plan
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from layerdeck.base.ggml_types import GgmlType
from layerdeck.base.units import GIB, KIB, MIB, round_up

DEVICES_VARIABLE = "GGML_HEXAGON_DEVICES"
_COUNT_VARIABLE = "GGML_HEXAGON_NDEV"
MBUF_VARIABLE = "GGML_HEXAGON_MBUF"
WINDOW_VARIABLE = "GGML_HEXAGON_VMEM"
MAX_SESSIONS = 16
DEFAULT_MAPPING_LIMIT, _MAPPING_BEFORE_V75 = 3200 * MIB, 3000 * MIB
TILED_TYPES = frozenset(
    "Q1_0 Q2_0 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K "  # noqa: SIM905
    "IQ4_NL IQ2_XXS MXFP4 NVFP4 F16 BF16 F32".split()
)
_TILE_BYTES_PER_32 = {"Q3_K": 16, "Q4_K": 20, "Q5_K": 24, "Q6_K": 28, "F32": 64}
_C_NUMBER = re.compile(
    r"\s*([+-]?)(?:(0x(?:[0-9a-f]+\.?[0-9a-f]*|\.[0-9a-f]+)(?:p[+-]?[0-9]{1,2})?)"
    r"|((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?)) *([kmg]?)",
    re.I | re.A,
)
_C_INTEGER = r"\s*([+-]?[0-9]{1,64})"
_LAYER = re.compile(r"(blk)\.([0-9]+)\..*|(cache)(?:(?!_l).)*_l([0-9]+)", re.S)


class Limits(NamedTuple):
    dynamic: int = 512 * MIB  # the largest compute chunk
    static: int = GIB  # the largest weight or KV chunk; 0 for no limit
    total: int = 0  # only reported as the device's memory, never enforced
    mapping: int = DEFAULT_MAPPING_LIMIT  # what a session can map at once


class Session(NamedTuple):
    name: str
    physical: int
    virtual: int


def _parse_size(text: str) -> int:
    """As the engine: a number's leading part counts, MiB is the default, and nonsense is 0."""
    match = _C_NUMBER.match(text[:64])
    if not match or match[1] == "-":
        return 0
    value = float.fromhex(match[2]) if match[2] else float(match[3])
    # C leaves an overflow undefined; a Snapdragon's CPU saturates.
    return int(min(value * {"k": KIB, "g": GIB}.get(match[4].lower(), MIB), (1 << 64) - 1))


def _usual_mapping(description: str) -> int:
    version = re.search(r"\bv([0-9]{2})\b", description)
    return _MAPPING_BEFORE_V75 if version and int(version[1]) < 75 else DEFAULT_MAPPING_LIMIT


def limits(env: Mapping[str, str], description: str = "") -> Limits:
    """The device's description may name the version of its NPU."""
    fields = env.get(MBUF_VARIABLE, "").split(",")
    sizes = {
        name: _parse_size(field)
        for name, field in zip(("dynamic", "static", "total"), fields, strict=False)
        if field.strip(" ")
    }
    sizes["mapping"] = _parse_size(env.get(WINDOW_VARIABLE, "")) or _usual_mapping(description)
    return Limits(**sizes)


def switched_off(env: Mapping[str, str], variable: str) -> bool:
    return variable in env and not _integer(env[variable])


def _integer(text: str) -> int | None:
    match = re.match(_C_INTEGER, text)
    return int(match[1]) if match and abs(int(match[1])) < 1 << 31 else None


def _split_items(text: str) -> list[str]:
    items, depth = [""], 0
    for character in text:
        if character == "[":
            depth += 1
        elif character == "]":
            depth = max(depth - 1, 0)
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items]


def _first_member(members: str) -> int:
    """The NPU that leads a group such as 0-1,3. Empty and broken parts are skipped."""
    for part in members.split(","):
        start, dash, end = part.partition("-")
        first, last = _integer(start), _integer(end if dash else start)
        if first is not None and last is not None and first <= last:
            return first
    return 0


def _parse_session(item: str) -> Session | None:
    if group := re.match(r"([^\[]*)\[(.*)\]", item, re.S):
        members, colon, virtual = group[2].partition(":")
        virtual = virtual if colon else group[1].partition(":")[2]
        return Session(group[1], _first_member(members), _integer(virtual) or 0)
    first, colon, second = item[3:].partition(":")
    physical, index = _integer(first), _integer(second) if colon else 0
    if not item.startswith("HTP") or physical is None or index is None:
        return None
    return Session(f"HTP{physical}:{index}" if colon else f"HTP{physical}", physical, index)


def asks_for_sessions(env: Mapping[str, str]) -> bool:
    return DEVICES_VARIABLE in env or _COUNT_VARIABLE in env


def sessions(env: Mapping[str, str]) -> list[Session]:
    """The devices that the variables make. A bare count means sessions on one NPU."""
    text = env.get(DEVICES_VARIABLE, env.get(_COUNT_VARIABLE)) or "1"
    if re.fullmatch("[0-9]+", text):
        count = min(max(int(text[:64]), 1), MAX_SESSIONS)
        return [Session(f"HTP{index}", 0, index) for index in range(count)]
    return [s for s in map(_parse_session, _split_items(text)) if s][:MAX_SESSIONS]


def devices_value(names: Sequence[str]) -> str:
    """The GGML_HEXAGON_DEVICES that makes devices of these names."""
    if any(":" in name for name in names):
        return ",".join(names)
    return str(max(int(name[3:]) for name in names) + 1)


def tiled_size(kind: GgmlType, shape: Sequence[int], nbytes: int) -> int:
    row, rows, planes, outer = (*shape, 1, 1, 1)[:4]
    tiled = kind.name in TILED_TYPES and row >= 32 and row % 32 == 0 and outer == 1
    if not tiled or (rows == 1 and not kind.quantized):
        return nbytes
    per_32 = _TILE_BYTES_PER_32.get(kind.name)
    row_bytes = row // 32 * per_32 if per_32 else kind.size([row])
    return max(row_bytes * round_up(rows, 32) * planes, nbytes)


def pack(tensors: Iterable[tuple[str, int]], static: int) -> list[int]:
    """Chunk sizes, largest first, for (name, aligned size) pairs in creation order."""
    limit = static or math.inf
    # Neighbouring tensors of one layer stay together, as one unit, for as long as they fit.
    units: list[int] = []
    previous = None
    for name, size in tensors:
        match = _LAYER.fullmatch(name)
        layer = (match[1] or match[3], int(match[2] or match[4])) if match else None
        if layer is not None and layer == previous and units[-1] + size <= limit:
            units[-1] += size
        else:
            units.append(size)
        previous = layer
    # Each unit then goes into the first chunk that has room.
    chunks: list[int] = []
    for unit in filter(None, units):
        index = next((n for n, size in enumerate(chunks) if size + unit <= limit), None)
        if index is None:
            chunks.append(unit)
        else:
            chunks[index] += unit
    return sorted(chunks, reverse=True)
