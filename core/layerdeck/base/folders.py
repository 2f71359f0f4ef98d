"""Taking turns to write in a folder, and keeping one from the computer's other users."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from layerdeck.base.errors import InputError, os_reason
from layerdeck.base.files import data_dir, make_folder

_LOCK_SECONDS = 10


def _lock(descriptor: int) -> None:
    """The lock ends when the descriptor is closed. `filelock` can't take a folder's."""
    if sys.platform != "win32":
        import fcntl

        deadline = time.monotonic() + _LOCK_SECONDS
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.02)
        raise TimeoutError("another program has locked it or its folder")


@contextmanager
def alone_with(path: Path) -> Iterator[None]:
    """Keep other Layerdeck processes off a file, whichever user runs them.

    The folder is locked, since a lock file would be left behind among the user's own.
    """
    target = Path(os.path.realpath(path))
    try:
        with ExitStack() as held:
            if sys.platform == "win32":  # there the lock file goes with the lock
                from filelock import FileLock  # slow to import, and most commands store nothing

                lock_file = make_folder(target.parent) / ".layerdeck.lock"
                held.enter_context(FileLock(lock_file, timeout=_LOCK_SECONDS))
            else:
                folder = os.open(target.parent, os.O_RDONLY)
                held.callback(os.close, folder)
                _lock(folder)
                # A file's other names may be in other folders.
                if target.is_file() and os.access(target, os.W_OK) and target.stat().st_nlink > 1:
                    _lock(held.enter_context(target.open("r+b")).fileno())
            # Nobody else is writing here now, so these are from writers that were killed.
            for draft in target.parent.glob(".layerdeck-*.tmp"):
                with suppress(OSError):
                    draft.unlink()
            yield
    except OSError as error:
        raise InputError(f"Can't write {path}: {os_reason(error)}.") from None


def private_folder(folder: Path) -> Path:
    """Make a folder that only its owner can enter, on a drive that has modes."""
    with suppress(OSError):
        make_folder(folder).chmod(0o700)
    return folder


def tighten_own_files() -> None:
    """Earlier releases left chats, and plans that may hold a key, open to other users."""
    for pattern in ("*.json", "*.damaged*", "conversations", "unsaved"):
        for found in data_dir().glob(pattern):
            with suppress(OSError):
                for path in (found, *found.glob("*")):
                    path.chmod(path.stat().st_mode & 0o700)
