"""Downloads a model into the Hugging Face cache, carrying on from what is already there.

huggingface_hub's own `hf_hub_download` deletes a partial file when it is interrupted and can't be
cancelled, so the bytes are streamed here, through its client and under its locks.
"""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

from layerdeck.base.errors import InputError, os_reason
from layerdeck.base.units import MIB, format_size
from layerdeck.library.hub import cache
from layerdeck.library.hub.client import HubFile, UnreachableError, request, starts_at
from layerdeck.library.hub.quants import Quant

Progress = Callable[[int], object]  # It is given the bytes on disk, and raises to cancel.
_SHA256_DIGITS = 64


def _check_space(quant: Quant) -> None:
    folder = cache.repository_folder(quant.address.repository)
    needed = quant.size - sum(map(cache.bytes_present, quant.files))
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if needed > free:
        raise InputError(
            f"The download needs {format_size(needed)}, but {cache.cache_folder()} has "
            f"{format_size(free)} free; make room, or set HF_HUB_CACHE to another drive."
        )


def _append_rest(file: HubFile, progress: Progress) -> None:
    offset = cache.bytes_present(file)
    with request(file.url, file.repository, f"{offset}-") as response:
        if not starts_at(response, offset):
            offset = 0  # A server that ignores ranges sends the whole file.
        with cache.partial_path(file).open("ab" if offset else "wb") as output:
            for chunk in response.iter_bytes():
                offset += output.write(chunk[: file.size - offset])
                progress(offset)
                if offset == file.size:
                    return
    raise UnreachableError(f"The server stopped part of the way through {file.path}.")


def _transfer(file: HubFile, progress: Progress) -> None:
    """A connection that drops is opened again for as long as each one gets further."""
    while (before := cache.bytes_present(file)) < file.size:
        try:
            _append_rest(file, progress)
        except UnreachableError:
            if cache.bytes_present(file) <= before:
                raise


def _is_intact(file: HubFile, progress: Progress) -> bool:
    in_lfs = len(file.digest) == _SHA256_DIGITS
    digest = hashlib.sha256() if in_lfs else hashlib.sha1(b"blob %d\0" % file.size)
    with cache.partial_path(file).open("rb") as data:
        while chunk := data.read(8 * MIB):
            digest.update(chunk)
            progress(file.size)
    return digest.hexdigest() == file.digest


def _fetch(file: HubFile, progress: Progress) -> None:
    blob, partial = cache.blob_path(file), cache.partial_path(file)
    blob.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(cache.lock_path(file), timeout=0):
        if cache.snapshot_path(file).is_file():
            return
        if not blob.is_file():
            _transfer(file, progress)
            if not _is_intact(file, progress):
                partial.unlink()
                raise InputError(f"{file.path} arrived damaged and was deleted; download it again.")
            partial.replace(blob)
        cache.publish(file)


def download(quant: Quant, progress: Progress = lambda _: None) -> Path:
    """Fetch every shard, check it against the hub's hash, and return the first."""
    finished = 0

    def report(of_file: int) -> None:
        progress(finished + of_file)

    try:
        _check_space(quant)
        for file in quant.files:
            report(cache.bytes_present(file))
            _fetch(file, report)
            finished += file.size
    except Timeout:
        raise InputError(f"{quant.address} is already being downloaded.") from None
    except OSError as error:
        raise InputError(f"Can't write to {cache.cache_folder()}: {os_reason(error)}.") from None
    return cache.snapshot_path(quant.files[0])
