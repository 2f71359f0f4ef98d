"""Downloads one file from any server, carrying on from the bytes that are already there."""

import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import httpx2

from layerdeck.base import web
from layerdeck.base.errors import InputError
from layerdeck.base.units import GIB, MIB
from layerdeck.base.web import Patience, UnreachableError

Progress = Callable[[int], object]  # It is given the bytes on disk, and raises to cancel.
Requester = Callable[[str, str, str], AbstractContextManager[httpx2.Response]]
_RANGE_BYTES = GIB  # Content networks may refuse an open range of a very large file.


@dataclass(frozen=True)
class Remote:
    """A file on a server."""

    url: str
    name: str  # for messages
    size: int
    digest: str  # in hexadecimal; empty where the server gives none
    hasher: Callable[[], "hashlib._Hash"] = hashlib.sha256
    request: Requester = web.request  # A site may need a token, or have its own words for errors.


def _is_whole_file(response: httpx2.Response, size: int) -> bool:
    """Whether it is the file, from a server that ignores ranges, and not a network's login page."""
    is_page = response.headers.get("Content-Type", "").startswith("text/html")
    length = response.headers.get("Content-Length", str(size))
    return response.status_code == 200 and length == str(size) and not is_page


def _append_range(remote: Remote, part: Path, progress: Progress) -> None:
    start = part.stat().st_size
    last = min(start + _RANGE_BYTES, remote.size) - 1
    with remote.request(remote.url, remote.name, f"{start}-{last}") as response:
        if web.starts_at(response, start):
            position = start
        elif _is_whole_file(response, remote.size):
            position = 0
        else:
            raise UnreachableError(f"The server sent something other than {remote.name}.")
        with part.open("ab") as output:
            for chunk in response.iter_bytes():
                output.write(chunk[max(start - position, 0) : remote.size - position])
                position = min(position + len(chunk), remote.size)
                progress(max(position, start))
                if position == remote.size:
                    return
    if position <= last:
        raise UnreachableError(f"The server stopped part of the way through {remote.name}.")


def _get_further(remote: Remote, part: Path, progress: Progress) -> None:
    """A connection that drops is no failure if it has brought something."""
    before = part.stat().st_size
    try:
        _append_range(remote, part, progress)
    except UnreachableError:
        if part.stat().st_size == before:
            raise


def _is_intact(remote: Remote, part: Path, progress: Progress) -> bool:
    digest = remote.hasher()
    with part.open("rb") as data:
        while chunk := data.read(8 * MIB):
            digest.update(chunk)
            progress(remote.size)
    return digest.hexdigest() == remote.digest


def transfer(remote: Remote, part: Path, progress: Progress, patience: Patience) -> None:
    """Complete `part` and check it against the digest. Raises OSError if it can't be written.

    What has arrived stays after any failure but a wrong digest. Patience starts afresh whenever
    the file grows, and `progress` is also called during a wait, so that it can cancel there.
    """
    part.touch()
    patience = replace(patience, reconnects=True, check=lambda: progress(part.stat().st_size))
    while part.stat().st_size < remote.size:
        patience.retry(partial(_get_further, remote, part, progress))
    if remote.digest and not _is_intact(remote, part, progress):
        part.unlink()
        raise InputError(f"{remote.name} arrived damaged and was deleted; download it again.")
