"""The standard streams, which may be closed, full, or unable to show a model's text."""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

_WRITE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EBADF, errno.EIO, errno.EAGAIN)


def prepare_streams() -> None:
    """Call before any file is opened, since a file would take a closed stream's number."""
    # The stand-in for standard output is read-only, so that printing fails and isn't lost unseen.
    for name, access, mode in (
        ("stdin", os.O_RDONLY, "r"),
        ("stdout", os.O_RDONLY, "w"),
        ("stderr", os.O_WRONLY, "w"),
    ):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, access), mode))
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def is_output_fault(error: OSError) -> bool:
    """Faults of the files that a command opens arrive as InputError, with their names."""
    return error.filename is None and error.errno in _WRITE_FAULTS


def drop_unwritten() -> None:
    """Python would try to write it again as it exits, and report that failure in its own words."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
