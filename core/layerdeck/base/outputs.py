"""Writing to a file that the user named, without destroying what it held."""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from layerdeck.base.errors import InputError, os_reason
from layerdeck.base.files import (
    MAX_TEXT_BYTES,
    decode_text,
    read_bytes,
    unused_path,
    write_atomically,
)
from layerdeck.base.folders import alone_with
from layerdeck.base.json_store import Store
from layerdeck.base.secrets import holds_secret

_written = Store("written")  # digests of what we wrote, which needs no backup while it is unchanged
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19\x1c-\x1f]")  # all but those that logs and editors use
_HEAD_BYTES = 1 << 16


def backup_sentence(backup: Path) -> str:
    return f"The file as it was is in {backup}."


def _is_text(data: bytes) -> bool:
    try:
        return not _CONTROL.search(decode_text(data, "It"))
    except InputError:
        return False


def _refusal(path: Path, data: bytes) -> str:
    if data.startswith(b"GGUF") or path.suffix.lower() == ".gguf":
        return "is a GGUF file"
    is_large = len(data) > MAX_TEXT_BYTES
    if not _is_text(data[:_HEAD_BYTES] if is_large else data):
        return "is a binary file"
    if is_large:
        return "is too large to be a plan or a config"
    return "" if os.access(path, os.W_OK) else "is read-only"


def replaceable_content(path: Path) -> bytes:
    """What an output's file holds now. One that no output may replace is refused."""
    try:
        is_disk, is_file = path.is_block_device(), path.is_file()
    except OSError as error:
        raise InputError(f"Can't write {path}: {os_reason(error)}.") from None
    if is_disk:
        raise InputError(f"{path} is a disk, so it was left alone; choose another name.")
    if not is_file:
        return b""
    data = read_bytes(path)
    if reason := _refusal(path, data):
        raise InputError(f"{path} {reason}, so it was left alone; choose another name.")
    return data


def _must_stay_the_same_file(path: Path) -> bool:
    """Whether a new file in its place would lose its owner or its other names."""
    status = path.stat()
    if status.st_nlink > 1:
        return True
    if sys.platform == "win32" or os.geteuid() == 0:
        return False
    return status.st_uid != os.geteuid() or status.st_gid not in (os.getegid(), *os.getgroups())


def _replace(path: Path, old: bytes, new: bytes, back_up: bool, private: bool) -> Path | None:
    # A write in place can be cut short, so it always has a backup. A key is never written so,
    # since the file's other users could read it.
    private = private or holds_secret(new)
    in_place = path.is_file() and not private and _must_stay_the_same_file(path)
    backup = None
    if old and old != new and (back_up or in_place):
        backup = unused_path(path.with_name(f"{path.name}.bak"))
        write_atomically(backup, old, like=path)
    if in_place and old != new:
        try:
            path.write_bytes(new)
        except OSError as error:
            kept = f" {backup_sentence(backup)}" if backup else ""
            raise InputError(f"Can't write {path}: {os_reason(error)}.{kept}") from None
    elif not in_place:
        try:
            write_atomically(path, new, private)
        except InputError:
            if backup:
                backup.unlink()  # the file itself is still whole
            raise
    return backup


@contextmanager
def _claimed(path: Path) -> Iterator[bytes]:
    # A terminal or a pipe holds nothing to lose.
    is_stream = os.path.exists(path) and not os.path.isfile(path)  # noqa: PTH110, PTH113
    with nullcontext() if is_stream else alone_with(path):
        yield replaceable_content(path)


def _digest(kind: str, data: bytes) -> str:
    return hashlib.sha256(f"{kind}\0".encode() + data).hexdigest()


def save_output(path: Path, content: str | bytes, kind: str, private: bool = False) -> Path | None:
    """Write a whole file, and return the backup if one was made.

    Only an unchanged output of ours, of the same kind, is replaced without a backup.
    """
    new = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    with _claimed(path) as old:
        is_ours = bool(old) and _digest(kind, old) in _written.texts("digests")
        backup = _replace(path, old, new, not is_ours, private)
    with suppress(InputError):  # without the record, the next save only makes a backup
        _written.remember("digests", _digest(kind, new))
    return backup


def change_output(path: Path, change: Callable[[bytes], bytes]) -> Path | None:
    """Read, change and write a file with no other writer in between. Returns the backup."""
    with _claimed(path) as old:
        return _replace(path, old, change(old), back_up=True, private=False)
