"""Reads the header of one GGUF file, version 2 or 3, and never its weights."""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn, TypeAlias

from layerdeck.base.errors import InputError
from layerdeck.base.ggml_types import GgmlType, type_by_id
from layerdeck.base.units import KIB, MIB, format_size, round_up

MAX_TENSORS = 100_000
MAX_KEYS = 65_536
MAX_ARRAY_ITEMS = 8_000_000  # Only text items count, over the whole header.
MAX_HEADER_BYTES = 256 * MIB
MAX_KEPT_ITEMS = 250_000  # Short arrays are held in memory, so they have a lower limit.
MAX_KEPT_BYTES = 32 * MIB  # Keys, text and encoded values all count.
MAX_TEXT_BYTES = MIB  # The rest of a longer value is skipped.
MAX_NAME_BYTES = 63
_KEPT_ITEMS = 1024
_PREVIEW_ITEMS = 8
_LARGEST_READ = 2 * MIB
DEFAULT_ALIGNMENT = 32

STRING, ARRAY = 8, 9
SCALAR_CODES = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_LENGTH = struct.Struct("<Q")

Scalar: TypeAlias = int | float | bool | str


class CutShortError(InputError):
    """A file ends before its header says that it should, as an unfinished download does."""


class LongArray(NamedTuple):
    """An array too long to keep, such as a vocabulary."""

    length: int
    first: list[Scalar]


Value: TypeAlias = Scalar | list[Scalar] | LongArray


class TensorInfo(NamedTuple):
    name: str
    shape: tuple[int, ...]  # ggml's order: the row length first
    type: GgmlType
    nbytes: int


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Value]
    encoded: dict[str, bytes]  # values as the file spells them, without the tokenizer's
    tensors: list[TensorInfo]
    # The largest share of any limit that reading it used, so that shards can be limited together.
    limit_share: float = field(default=0.0, compare=False)


class ByteSource(NamedTuple):
    """A file, here or on a server."""

    name: str
    size: int
    read: Callable[[int, int], bytes]  # (offset, length)
    smallest_read: int = 4 * KIB


@dataclass
class _Allowance:
    limit: int
    what: str
    used: int = 0


class _TensorRecord(NamedTuple):
    shape: tuple[int, ...]
    type: GgmlType
    offset: int  # from the start of the weights


class _Cursor:
    def __init__(self, source: ByteSource) -> None:
        self.source = source
        self.position = 0
        self.header_left = 0  # bytes known to be header, and so safe to read ahead
        self._data = b""
        self._start = 0
        self.items = _Allowance(MAX_ARRAY_ITEMS, "items in arrays")
        self.kept_items = _Allowance(MAX_KEPT_ITEMS, "items in short arrays")
        self.kept_bytes = _Allowance(MAX_KEPT_BYTES, "bytes of metadata")

    def fail(self, reason: str) -> NoReturn:
        raise InputError(f"{self.source.name} is damaged: {reason}.")

    def require(self, length: int) -> None:
        if self.position + length > self.source.size:
            raise CutShortError(
                f"{self.source.name} is cut short or damaged: its header runs past the end of the "
                f"file ({format_size(self.source.size)})."
            )
        if self.position + length > MAX_HEADER_BYTES:
            self.fail(f"its header is over the limit of {format_size(MAX_HEADER_BYTES)}")

    def _load(self, length: int, ahead: int) -> None:
        self.require(length)
        wanted = max(length, self.source.smallest_read, min(ahead, _LARGEST_READ))
        wanted = min(wanted, self.source.size - self.position)
        self._data, self._start = self.source.read(self.position, wanted), self.position
        if len(self._data) < length:
            raise InputError(f"{self.source.name} changed while it was being read.")

    def take(self, length: int) -> bytes:
        if not 0 <= self.position - self._start <= len(self._data) - length:
            self._load(length, self.header_left)
        offset = self.position - self._start
        self.position += length
        return self._data[offset : offset + length]

    def number(self, code: str) -> int:
        return int.from_bytes(self.take(struct.calcsize(code)), "little")

    def text(self) -> str:
        length = self.number("Q")
        self.require(length)
        kept = min(length, MAX_TEXT_BYTES)
        self.spend(self.kept_bytes, kept)
        text = self.take(kept).decode(errors="replace")
        self.position += length - kept
        return text if kept == length else f"{text}… ({format_size(length)} in all)"

    def name(self, what: str, limit: int) -> str:
        length = self.number("Q")
        self.require(length)
        if not 0 < length <= limit:
            self.fail(f"a {what} is {length:,} bytes long, and 1 to {limit:,} are allowed")
        self.spend(self.kept_bytes, length)
        try:
            return self.take(length).decode()
        except UnicodeDecodeError:
            self.fail(f"a {what} is not valid UTF-8")

    def spend(self, allowance: _Allowance, amount: int) -> None:
        allowance.used += amount
        if allowance.used > allowance.limit:
            self.fail(f"it is over the limit of {allowance.limit:,} {allowance.what}")

    def limit_share(self) -> float:
        allowances = (self.items, self.kept_items, self.kept_bytes)
        return max(self.position / MAX_HEADER_BYTES, *(a.used / a.limit for a in allowances))

    def skip_texts(self, count: int) -> None:
        # A vocabulary is most of a header, so this loop decides how fast a model opens.
        unpack = _LENGTH.unpack_from
        while count:
            self._load(8, count * 8)
            data, offset, last = self._data, 0, len(self._data) - 8
            while count and offset <= last:
                offset += 8 + unpack(data, offset)[0]
                count -= 1
            self.position += offset
        self.require(0)

    def scalars(self, kind: int, count: int) -> list[Scalar]:
        if kind == STRING:
            return [self.text() for _ in range(count)]
        if kind not in SCALAR_CODES:
            self.fail("it nests arrays" if kind == ARRAY else f"value type {kind} is unknown")
        layout = f"<{count}{SCALAR_CODES[kind]}"
        return list(struct.unpack(layout, self.take(struct.calcsize(layout))))

    def value(self) -> Value:
        kind = self.number("I")
        if kind != ARRAY:
            return self.scalars(kind, 1)[0]
        kind, count = self.number("I"), self.number("Q")
        width = struct.calcsize(SCALAR_CODES.get(kind, "Q"))
        self.require(count * width)
        if kind == STRING:
            self.spend(self.items, count)
        self.spend(self.kept_items, count if count <= _KEPT_ITEMS else _PREVIEW_ITEMS)
        if count <= _KEPT_ITEMS:
            return self.scalars(kind, count)
        first = self.scalars(kind, _PREVIEW_ITEMS)
        if kind == STRING:
            self.skip_texts(count - _PREVIEW_ITEMS)
        else:
            self.position += (count - _PREVIEW_ITEMS) * width
        return LongArray(count, first)

    def bytes_since(self, start: int) -> bytes:
        length, self.position = self.position - start, start
        self.spend(self.kept_bytes, length)
        return self.take(length)


def _check_signature(cursor: _Cursor) -> None:
    name = cursor.source.name
    if cursor.source.size == 0:
        raise CutShortError(f"{name} is empty, not a GGUF file.")
    head = cursor.take(min(64, cursor.source.size))
    cursor.position = 4
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{name} is a Git LFS pointer, not the GGUF file that it points to.")
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise InputError(f"{name} is an HTML page, not a GGUF file; the download failed.")
    if not any(head):
        raise InputError(
            f"{name} starts with zeros, not as a GGUF file; the download is unfinished."
        )
    if head[:4] in (b"lmgg", b"fmgg", b"tjgg"):
        raise InputError(f"{name} is an old GGML file, not a GGUF file; convert it first.")
    if not b"GGUF".startswith(head[:4]):
        raise InputError(f"{name} is not a GGUF file.")
    version = cursor.number("I")
    if version and version & 0xFFFF == 0:
        raise InputError(f"{name} is a big-endian GGUF file, which the engine can't load here.")
    if version not in (2, 3):
        raise InputError(f"{name} is GGUF version {version}; only versions 2 and 3 are supported.")


def _least_bytes(tensor: TensorInfo, others: list[TensorInfo], alignment: int) -> int:
    """The least size of a tensor in a fork's type, scaled from another with the same row length.

    No offset follows the last tensor, so only this shows that its end is missing.
    """
    for other in others:
        if (other.type, other.shape[0]) == (tensor.type, tensor.shape[0]) and all(other.shape):
            unpadded = other.nbytes - alignment + 1
            return unpadded * math.prod(tensor.shape) // math.prod(other.shape) - alignment
    return 0


def _read_tensors(cursor: _Cursor, count: int, alignment: int) -> list[TensorInfo]:
    records: dict[str, _TensorRecord] = {}
    for index in range(count):
        cursor.header_left = (count - index) * 32
        name = cursor.name("tensor name", MAX_NAME_BYTES)
        rank = cursor.number("I")
        if rank > 4:
            cursor.fail(f"tensor {name!r} has {rank:,} dimensions")
        *shape, type_id, offset = struct.unpack(f"<{rank}QIQ", cursor.take(rank * 8 + 12))
        if name in records:
            cursor.fail(f"tensor {name!r} appears twice")
        if math.prod(max(length, 1) for length in shape) >= 1 << 56:
            cursor.fail(f"tensor {name!r} has an impossible shape")
        records[name] = _TensorRecord(tuple(shape) or (1,), type_by_id(type_id), offset)

    data_start = round_up(cursor.position, alignment)
    ends = [record.offset for record in records.values()][1:] + [cursor.source.size - data_start]
    tensors: list[TensorInfo] = []
    expected = last_byte = 0
    for (name, (dimensions, kind, offset)), end in zip(records.items(), ends, strict=False):
        if offset != expected:
            cursor.fail(f"tensor {name!r} is not where the tensors before it end")
        if kind.known and dimensions[0] % kind.block_length:
            cursor.fail(f"a row of tensor {name!r} is not a whole number of {kind.name} blocks")
        # Only the offsets tell the size of a fork's own type.
        nbytes = kind.size(dimensions) if kind.known else max(end - offset, 1)
        tensors.append(TensorInfo(name, dimensions, kind, nbytes))
        last_byte = data_start + offset + nbytes
        expected = offset + round_up(nbytes, alignment)
    if tensors and not (last := tensors[-1]).type.known:
        last_byte += max(_least_bytes(last, tensors[:-1], alignment) - last.nbytes, 0)
    if last_byte > cursor.source.size:
        raise CutShortError(
            f"{cursor.source.name} is cut short: {format_size(last_byte - cursor.source.size)} of "
            f"its {format_size(last_byte)} are missing, so the download may be incomplete."
        )
    return tensors


def read_header(source: ByteSource) -> Header:
    """Parse and validate a header as the engine would, or raise InputError with the cause."""
    cursor = _Cursor(source)
    _check_signature(cursor)
    tensor_count, key_count = cursor.number("Q"), cursor.number("Q")
    if tensor_count > MAX_TENSORS:
        cursor.fail(f"it claims {tensor_count:,} tensors, over the limit of {MAX_TENSORS:,}")
    if key_count > MAX_KEYS:
        cursor.fail(f"it claims {key_count:,} metadata keys, over the limit of {MAX_KEYS:,}")
    metadata: dict[str, Value] = {}
    encoded: dict[str, bytes] = {}
    for _ in range(key_count):
        key = cursor.name("metadata key", 65_535)
        if key in metadata:
            cursor.fail(f"metadata key {key[:80]!r} appears twice")
        start = cursor.position
        metadata[key] = cursor.value()
        if not key.startswith("tokenizer."):
            encoded[key] = cursor.bytes_since(start)
    alignment = metadata.get("general.alignment", DEFAULT_ALIGNMENT)
    if type(alignment) is not int or alignment <= 0 or alignment & (alignment - 1):
        cursor.fail("general.alignment is not a power of two")
    tensors = _read_tensors(cursor, tensor_count, alignment)
    return Header(metadata, encoded, tensors, max(cursor.limit_share(), key_count / MAX_KEYS))
