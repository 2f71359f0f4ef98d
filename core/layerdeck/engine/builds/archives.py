"""Unpacks a release's archive so that nothing can land outside its folder.

tarfile's own filter for this is missing from the Python 3.11.2 that Debian 12 ships.
"""

import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from layerdeck.base.errors import InputError
from layerdeck.base.units import GIB, format_size

_LARGEST = 16 * GIB
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]
    link: str = ""
    is_plain: bool = True  # a file or a symbolic link, and no device or pipe


def _in_zip(archive: zipfile.ZipFile) -> list[_Member]:
    members = []
    for info in (info for info in archive.infolist() if not info.is_dir()):
        link = ""
        if stat.S_ISLNK(info.external_attr >> 16):
            with archive.open(info) as target:
                link = target.read(4096).decode(errors="replace")
        members.append(_Member(info.filename, info.file_size, partial(archive.open, info), link))
    return members


def _in_tar(archive: tarfile.TarFile) -> list[_Member]:
    return [
        _Member(
            info.name,
            info.size,
            partial(archive.extractfile, info),
            info.linkname if info.issym() else "",
            info.isfile() or info.issym(),
        )
        for info in archive
        if not info.isdir()
    ]


def _is_safe(member: _Member) -> bool:
    """A link may only name a file beside it, as a library's short name does."""
    path = PurePosixPath(member.name)
    if path.is_absolute() or ".." in path.parts or not path.parts or set(member.name) & set("\\:"):
        return False
    return member.is_plain and member.link not in (".", "..") and not set(member.link) & set("/\\:")


def _write(members: list[_Member], folder: Path, check: Callable[[], object]) -> None:
    paths = [PurePosixPath(member.name).parts for member in members]
    while paths and all(len(parts) > 1 and parts[0] == paths[0][0] for parts in paths):
        paths = [parts[1:] for parts in paths]
    for member, parts in zip(members, paths, strict=True):
        check()
        target = folder.joinpath(*parts)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        if member.link:
            target.symlink_to(member.link)
        elif source := member.open():
            with source, target.open("xb") as output:
                shutil.copyfileobj(source, output)
            target.chmod(0o755)


def unpack(path: Path, name: str, folder: Path, check: Callable[[], object]) -> None:
    """Folders that wrap all of the archive are left out. Raises OSError if it can't be written."""
    try:
        with ExitStack() as stack:
            if name.endswith(".zip"):
                members = _in_zip(stack.enter_context(zipfile.ZipFile(path)))
            else:
                members = _in_tar(stack.enter_context(tarfile.open(path)))
            if unsafe := next((member for member in members if not _is_safe(member)), None):
                raise InputError(
                    f"{name} was not unpacked: {unsafe.name[:100]!r} leads outside its folder."
                )
            if (size := sum(member.size for member in members)) > _LARGEST:
                raise InputError(f"{name} was not unpacked: it would take {format_size(size)}.")
            _write(members, folder, check)
    except _DAMAGE:
        raise InputError(f"{name} is not an archive that can be unpacked.") from None
