"""What a worker can be asked to do, by name."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from layerdeck.engine.native import adapters, devices, projector
from layerdeck.engine.native.dry_run import dry_run
from layerdeck.engine.native.speculation import size_speculation
from layerdeck.engine.native.vocabulary import vocabulary_difference


def jobs(
    emit: Callable[[str, Any], None], interrupted: threading.Event
) -> dict[str, Callable[..., Any]]:
    @cache
    def session() -> Any:
        # Imported late, because a worker that only sizes plans never needs it.
        from layerdeck.engine.native.session import Session

        return Session(emit, interrupted)

    def in_session(name: str) -> Callable[..., Any]:
        return lambda *arguments: getattr(session(), name)(*arguments)

    return {
        "engine_info": devices.engine_info,
        "describe_rpc": devices.describe_rpc,
        "serve_cpu": devices.serve_cpu,
        "dry_run": dry_run,
        "size_speculation": size_speculation,
        "vocabulary_difference": vocabulary_difference,
        "size_projector": projector.size_projector,
        "input_width": projector.input_width,
        "size_adapters": adapters.size_adapters,
        **{name: in_session(name) for name in ("load", "status", "chat", "routes", "time")},
    }
