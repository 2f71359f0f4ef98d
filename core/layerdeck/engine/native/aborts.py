"""Survives a failed assertion in ggml, and reports it as a refusal."""

import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from ctypes import CFUNCTYPE, c_char_p, c_void_p

from layerdeck.base.errors import RefusedError
from layerdeck.engine.native import ggml
from layerdeck.engine.native.structs import address_of

_Callback = CFUNCTYPE(None, c_char_p)
_set_callback = ggml.function("ggml_set_abort_callback", c_void_p, c_void_p)
_FOLDERS = re.compile(r"^.*[/\\](?=[\w.-]+:[0-9]+: )")


def refusing_on_abort(work: Callable[[], None], refusal: str) -> None:
    """Run `work`, and raise RefusedError if ggml aborts in it.

    ggml ends the process as soon as its abort callback returns. So the work has a thread of its
    own, which an abort parks in that callback for as long as the worker lives. It must
    therefore hold no lock, and leave all tidying up to the caller.
    """
    outcome: Future[None] = Future()

    def park(message: bytes) -> None:
        reason = _FOLDERS.sub("", message.decode(errors="replace")).strip()
        outcome.set_exception(RefusedError(f"{refusal}: {reason}."))
        threading.Event().wait()

    def run() -> None:
        try:
            work()
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    callback = _Callback(park)
    before = _set_callback(address_of(callback))
    try:
        threading.Thread(target=run, daemon=True).start()
        outcome.result()
    finally:
        _set_callback(before)
