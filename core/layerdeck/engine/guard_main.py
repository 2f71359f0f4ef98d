"""Runs somebody else's program and ends it when our parent's pipe closes, however that happens."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

from layerdeck.engine.processes import no_console

_GRACE_SECONDS = 3
_SET_PARENT_DEATH_SIGNAL = 1


def _die_with_parent() -> None:
    """Covers the case where this guard is killed along with the app."""
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, 9)


def _end_with_pipe(pid: int) -> None:
    os.read(0, 1)
    with suppress(psutil.Error):
        child = psutil.Process(pid)
        family = [child, *child.children(recursive=True)]  # it may be a wrapper script
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for process in family:
                with suppress(psutil.Error):
                    end(process)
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
    watcher = threading.Thread(target=_end_with_pipe, args=(child.pid,), daemon=True)
    watcher.start()
    code = child.wait()
    watcher.join(0.2 if code else 2 * _GRACE_SECONDS)
    if sys.platform == "win32":  # no signals there, and all 32 bits tell the cause
        os._exit(ctypes.c_int32(code).value)
    os._exit(128 - code if code < 0 else min(code, 127))


if __name__ == "__main__":
    main(*sys.argv[1:])
