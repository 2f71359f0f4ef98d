"""The child's side of a worker. It lives exactly as long as its parent's pipe stays open."""

import os
import pickle
import queue
import shutil
import signal
import sys
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

from layerdeck.base.errors import EngineError, LayerdeckError


def _listen(
    source: BinaryIO, requests: queue.SimpleQueue[Any], interrupted: threading.Event, scratch: str
) -> None:
    try:
        while True:
            job, arguments = pickle.load(source)
            if job == "interrupt":
                interrupted.set()
            else:
                interrupted.clear()
                requests.put((job, arguments))
    finally:
        # The parent is gone, killed or not; the main thread may be deep in native code.
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)


def _offer_qts_runtime() -> None:
    """A ready-made engine needs the Visual C++ runtime, of which Qt brings a copy."""
    if sys.platform == "win32" and (qt := find_spec("PySide6")) and qt.origin:
        os.add_dll_directory(str(Path(qt.origin).parent))


def main(scratch: str = "") -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C is the parent's to handle
    source, sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # native code prints, and must not do so into the replies
    # On Windows a DLL inspects standard input as it loads, which would wait on our pending read.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sending = threading.Lock()

    def emit(kind: str, value: Any) -> None:
        with sending:
            pickle.dump((kind, value), sink)
            sink.flush()

    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    interrupted = threading.Event()
    arguments = (source, requests, interrupted, scratch)
    threading.Thread(target=_listen, args=arguments, daemon=True).start()
    jobs, broken = {}, None
    try:
        _offer_qts_runtime()
        # Imported only now, so that an engine that can't load is an answer and not a crash.
        from layerdeck.engine.native.jobs import jobs as native_jobs

        jobs = native_jobs(emit, interrupted)
    except Exception as error:
        broken = EngineError(f"The engine can't be loaded ({error}); run `layerdeck doctor`.")
    while True:
        job, values = requests.get()
        try:
            if broken:
                raise broken
            emit("result", jobs[job](*values))
        except LayerdeckError as error:
            emit("error", error)
        except Exception as error:
            emit("error", EngineError(f"The engine failed: {type(error).__name__}: {error}."))


if __name__ == "__main__":
    main(*sys.argv[1:])
