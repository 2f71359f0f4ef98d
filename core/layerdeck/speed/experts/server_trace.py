"""Reads the file that llama-server writes under LLAMA_MOE_CACHE_TRACE. It is slow to import.

Mirrors llama-moe-cache.cpp: write_trace_header, write_trace
"""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from layerdeck.base.errors import InputError, os_reason
from layerdeck.base.units import MIB
from layerdeck.model.model import Model
from layerdeck.speed.experts.pools import expert_weights
from layerdeck.speed.experts.trace import MOST_TOKENS, Trace, length_before_loop

_MAGIC = b"MCT1"
_MOST_BYTES = 32 * MIB  # This holds several times the tokens that are kept of any model.
_LAYER_LIMIT = 4096
Batch = tuple[int, Sequence[Sequence[int]]]  # a layer, and the experts of each of a few tokens


class ServerTrace(NamedTuple):
    experts: int
    pools: list[tuple[int, ...]]  # the layers of each
    batches: list[Batch]


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, len(_MAGIC)

    def take(self, layout: str) -> tuple[Any, ...]:
        """Raises struct.error at the end of the data."""
        values = struct.unpack_from(f"<{layout}", self._data, self._position)
        self._position += struct.calcsize(f"<{layout}")
        return values


def _batches(reader: _Reader) -> Iterator[Batch]:
    """A server that was killed leaves its last record unfinished."""
    while True:
        try:
            layer, used, count = reader.take("3I")
            ids = reader.take(f"{count}I")
        except struct.error:
            return
        if not used or not count or count % used:
            raise struct.error
        yield layer, [ids[first : first + used] for first in range(0, count, used)]


def read_server_trace(path: Path) -> ServerTrace:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES)
    except OSError as error:
        raise InputError(f"Can't read {path}: {os_reason(error)}.") from None
    if not data.startswith(_MAGIC):
        raise InputError(f"{path.name} is not a trace that LLAMA_MOE_CACHE_TRACE has written.")
    reader, pools, experts = _Reader(data), [], 0
    try:
        for _ in range(min(reader.take("3I")[2], _LAYER_LIMIT)):
            _device, experts, layer_count = reader.take("3I")
            pools.append(reader.take(f"{layer_count}I"))
            projections = reader.take("2d3QI")[-1]
            reader.take(f"{projections}Q")
        return ServerTrace(experts, pools, list(_batches(reader)))
    except struct.error:
        raise InputError(f"{path.name} is a damaged trace.") from None


def _whole_tokens(batches: list[Batch], layers: list[int]) -> Iterator[list[Any]]:
    """Each token's experts in every layer. A prompt's batch, which skips the last, is left out."""
    one_pass: dict[int, Any] = {}
    for layer, tokens in batches:
        if layer == layers[0]:
            one_pass = {}
        one_pass[layer] = tokens
        if list(one_pass) == layers and len({len(rows) for rows in one_pass.values()}) == 1:
            yield from map(list, zip(*one_pass.values(), strict=True))


def trace_from_server(path: Path, model: Model) -> Trace:
    read = read_server_trace(path)
    layers = sorted({layer for layer, _ in read.batches})
    if read.experts != model.expert_count or not set(layers) <= expert_weights(model).keys():
        raise InputError(f"{path.name} is a trace of another model than {model.name}.")
    tokens = list(_whole_tokens(read.batches, layers))[:MOST_TOKENS]
    if not tokens:
        raise InputError(f"{path.name} holds no whole token; let the server write a reply first.")
    rows = [row for token in tokens for row in token]
    if any(
        len(set(row)) != len(rows[0]) or len(row) != len(rows[0]) or max(row) >= read.experts
        for row in rows
    ):
        raise InputError(f"{path.name} is a damaged trace.")
    # The trace has no tokens, but the first layer's choice depends on little else.
    symbols = [frozenset(token[0]) for token in tokens]
    kept = max(length_before_loop(symbols), 1)
    return Trace(
        tuple(layers), read.experts, np.array(tokens[:kept], np.uint16), len(tokens) - kept
    )
