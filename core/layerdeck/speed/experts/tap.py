"""Gets a model's trace from a run that has an expert cache, at no cost to the user."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from layerdeck.base.errors import InputError
from layerdeck.engine.runners.base import Runner
from layerdeck.model.model import Model
from layerdeck.model.writer import make_sparse
from layerdeck.plan.plan import Plan

LEAST_TOKENS = 192  # With fewer, a replay shows mostly how an empty cache fills.


class TraceTap:
    """A model that has a trace keeps it, and a user's own trace file is left alone."""

    def __init__(self, runner: Runner) -> None:
        """Make it before the runner loads."""
        self._model: Model | None = None
        self._path: Path | None = None
        self._kept_tokens = 0
        prepare = runner.prepare

        def with_trace(plan: Plan) -> Plan:
            runner.trace_path = self._path = self._new_path(plan)
            self._model = plan.model
            return prepare(plan)

        runner.prepare = with_trace

    @staticmethod
    def _new_path(plan: Plan) -> Path | None:
        if plan.settings.moe_cache_mib:
            from layerdeck.speed.experts.trace import has_trace  # slow to import

            if not has_trace(plan.model):
                with suppress(OSError):
                    return Path(tempfile.mkdtemp(prefix="layerdeck-"), "routing")
        return None

    def harvest(self) -> bool:
        """Keep what has been written so far, if that is twice as much as before."""
        if self._path is None or self._model is None:
            return False
        from layerdeck.speed.experts.server_trace import trace_from_server
        from layerdeck.speed.experts.trace import save_trace

        with suppress(InputError):  # It is no loss to the user if this can't be read or stored.
            trace = trace_from_server(self._path, self._model)
            if trace.tokens >= max(2 * self._kept_tokens, LEAST_TOKENS):
                save_trace(self._model, trace)
                self._kept_tokens = trace.tokens
                return True
        return False

    def discard(self) -> None:
        """The server can't be told to stop writing, so this gives back what its file takes."""
        self._model = None
        if self._path:
            with suppress(OSError), self._path.open("r+b") as file:
                make_sparse(file)
                file.truncate(0)

    def close(self) -> None:
        if self._path:
            shutil.rmtree(self._path.parent, ignore_errors=True)
        self._path = None
