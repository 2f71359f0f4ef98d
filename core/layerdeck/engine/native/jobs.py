"""What a worker can be asked to do, by name."""

import threading
from collections.abc import Callable
from typing import Any

from layerdeck.engine.native import devices
from layerdeck.engine.native.dry_run import dry_run
from layerdeck.engine.native.session import Session


def jobs(
    emit: Callable[[str, Any], None], interrupted: threading.Event
) -> dict[str, Callable[..., Any]]:
    session = Session(emit, interrupted)
    return {
        "engine_info": devices.engine_info,
        "describe_rpc": devices.describe_rpc,
        "serve_cpu": devices.serve_cpu,
        "dry_run": dry_run,
        "load": session.load,
        "status": session.status,
        "chat": session.chat,
        "time": session.time,
    }
