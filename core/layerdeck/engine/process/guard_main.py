"""Runs somebody else's program and ends it when our parent's pipe closes, however that happens."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

from layerdeck.engine.process.children import PSUTIL_FAULTS, descendants, no_console

_GRACE_SECONDS = 3
_SET_PARENT_DEATH_SIGNAL = 1


def _die_with_parent() -> None:
    """Covers the case where this guard is killed along with the app."""
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, 9)


def _end_with_pipe(child: subprocess.Popen[bytes], ending: threading.Event) -> None:
    os.read(0, 1)
    ending.set()
    family = descendants(child.pid)  # it may be a wrapper script
    for end in ("terminate", "kill"):
        for process in (child, *family):
            with suppress(*PSUTIL_FAULTS):
                getattr(process, end)()
        # Only Popen may reap the child: if psutil did, its exit status would read as 0.
        with suppress(subprocess.TimeoutExpired, *PSUTIL_FAULTS):
            child.wait(_GRACE_SECONDS)
            family = psutil.wait_procs(family, _GRACE_SECONDS)[1]


def main(*command: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "win32":  # a bundle's folder of DLLs would be inherited
        ctypes.windll.kernel32.SetDllDirectoryW(None)
    child = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=1,
        stderr=1,
        preexec_fn=_die_with_parent if sys.platform == "linux" else None,
        **no_console(),
    )
    ending = threading.Event()
    watcher = threading.Thread(target=_end_with_pipe, args=(child, ending), daemon=True)
    watcher.start()
    code = child.wait()
    if ending.is_set():
        watcher.join(2 * _GRACE_SECONDS)
    if sys.platform == "win32":  # no signals there, and all 32 bits tell the cause
        os._exit(ctypes.c_int32(code).value)
    os._exit(128 - code if code < 0 else min(code, 127))


if __name__ == "__main__":
    main(*sys.argv[1:])
