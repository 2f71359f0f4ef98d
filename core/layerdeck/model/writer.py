"""Writes GGUF files: real small ones, and sparse ones with a hole where the weights go."""

import os
import struct
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from layerdeck.base.errors import InputError, os_reason
from layerdeck.base.units import MIB, round_up
from layerdeck.model.gguf import ARRAY, DEFAULT_ALIGNMENT, SCALAR_CODES, STRING, Scalar, TensorInfo

_VALUE_TYPES = {"u16": 2, "u32": 4, "i32": 5, "f32": 6, "bool": 7, "str": STRING, "u64": 10}
_SPARSE_PROBE = 64 * MIB


def _text(text: str) -> bytes:
    data = text.encode()
    return struct.pack("<Q", len(data)) + data


def encode_value(type_name: str, value: Scalar | Sequence[Scalar]) -> bytes:
    """Spell a metadata value; a list becomes an array of that type."""
    kind = _VALUE_TYPES[type_name]
    items: Sequence[Scalar]
    if isinstance(value, int | float | str):
        head, items = struct.pack("<I", kind), [value]
    else:
        head, items = struct.pack("<IIQ", ARRAY, kind, len(value)), value
    if kind == STRING:
        return head + b"".join(_text(str(item)) for item in items)
    return head + struct.pack(f"<{len(items)}{SCALAR_CODES[kind]}", *items)


def encode_header(encoded: Mapping[str, bytes], tensors: Sequence[TensorInfo]) -> bytes:
    parts = [struct.pack("<4sIQQ", b"GGUF", 3, len(tensors), len(encoded))]
    parts += [_text(key) + value for key, value in encoded.items()]
    offset = 0
    for name, shape, kind, nbytes in tensors:
        parts.append(_text(name))
        parts.append(struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind.id, offset))
        offset += round_up(nbytes, DEFAULT_ALIGNMENT)
    header = b"".join(parts)
    return header + bytes(-len(header) % DEFAULT_ALIGNMENT)


def model_parts(
    encoded: Mapping[str, bytes],
    tensors: Sequence[TensorInfo],
    weights: Callable[[TensorInfo], bytes],
) -> Iterator[bytes]:
    yield encode_header(encoded, tensors)
    for tensor in tensors:
        yield weights(tensor) + bytes(-tensor.nbytes % DEFAULT_ALIGNMENT)


def make_sparse(file: BinaryIO) -> bool:
    """False on a file system that would really write hundreds of GiB of zeros."""
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        set_sparse = 0x900C4  # FSCTL_SET_SPARSE
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
        returned = ctypes.byref(ctypes.c_ulong())
        control = ctypes.windll.kernel32.DeviceIoControl
        return bool(control(handle, set_sparse, None, 0, None, 0, returned, None))
    file.truncate(_SPARSE_PROBE)
    sparse = os.fstat(file.fileno()).st_blocks * 512 < _SPARSE_PROBE // 2
    file.truncate(0)
    return sparse


def write_sparse(path: Path, encoded: Mapping[str, bytes], tensors: Sequence[TensorInfo]) -> None:
    hole = sum(round_up(tensor.nbytes, DEFAULT_ALIGNMENT) for tensor in tensors)
    try:
        with path.open("wb") as file:
            if not make_sparse(file):
                raise InputError(
                    f"{path.parent} can't hold sparse files; point TMPDIR at another disk."
                )
            file.write(encode_header(encoded, tensors))
            if hole:
                # On Windows truncate() writes the zeros out, even in a sparse file.
                file.seek(hole - 1, os.SEEK_CUR)
                file.write(b"\0")
    except OSError as error:
        raise InputError(f"Can't write {path}: {os_reason(error)}.") from None
