"""Runs a plan on the user's own llama-server."""

import http.client
import logging
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import IO, Any, Literal

import psutil

from layerdeck.base.errors import CancelledError, EngineError
from layerdeck.engine.messages import Message, Reply, Status
from layerdeck.engine.process import children
from layerdeck.engine.process.programs import list_devices
from layerdeck.engine.process.watching import status_from_guard
from layerdeck.engine.runners.base import Runner, ignore
from layerdeck.engine.runners.server_api import ServerApi
from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.arguments import server_arguments
from layerdeck.formats.llamacpp.consent import for_a_run
from layerdeck.formats.llamacpp.dialect import Dialect
from layerdeck.formats.llamacpp.flags import Group
from layerdeck.formats.llamacpp.secrets import masked
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.edits import change_settings
from layerdeck.plan.plan import Plan

logger = logging.getLogger(__name__)


class ServerRunner(Runner):
    def __init__(
        self,
        plan: Plan,
        dialect: Dialect,
        on_log: Callable[[str], None] = ignore,
        agreed: Collection[Group] = (),
    ) -> None:
        super().__init__(plan, on_log)
        self._dialect, self._agreed = dialect, agreed
        self._guard: subprocess.Popen[bytes] | None = None
        self._reader: threading.Thread | None = None
        self._lock = threading.Lock()
        self._closed = self._interrupted = False
        self._last_words: deque[str] = deque(maxlen=40)
        self._api = ServerApi()
        self._cache_used = 0

    @property
    def pids(self) -> list[int]:
        family = []
        if self._guard and self._guard.poll() is None:
            with suppress(psutil.Error):
                family = psutil.Process(self._guard.pid).children(recursive=True)
        return [*(process.pid for process in reversed(family)), *super().pids]

    def offered_devices(self) -> Collection[str]:
        if all(device.endpoint for device in self.plan.listed):
            return []
        return [d.name for d in list_devices(self._dialect, dict(compile_plan(self.plan).env))]

    def _allowed(self, plan: Plan) -> Plan:
        """The plan as it may run, on a port that is free."""
        runnable = for_a_run(plan, self._agreed)
        for remark in runnable.remarks:
            self._note(f"Layerdeck: {remark}")
        wanted = plan.settings.port or 0
        port = children.free_port(wanted)
        if wanted and port != wanted:
            self._note(f"Layerdeck: port {wanted} is in use, so this run listens on {port}.")
        return change_settings(runnable.plan, port=port)

    def _command(self, plan: Plan) -> list[str]:
        dialect = self._dialect
        if compile_plan(plan).rpc and not dialect.has("--rpc"):
            raise EngineError(f"{dialect.path} was built without RPC.")
        arguments = server_arguments(change_settings(plan, api_key=""), dialect)
        for loss in arguments.losses:
            self._note(f"Layerdeck: {loss}")
        # Builds with log levels print buffer sizes from level 4 on.
        verbosity = ["-lv", "4"] if dialect.has("--fit") else []
        logger.info("Starting %s with %s", dialect.path, masked(arguments.groups))
        return [dialect.path, *arguments.words, *verbosity]

    @staticmethod
    def _environment(plan: Plan) -> dict[str, str]:
        env = children.child_environment(dict(compile_plan(plan).env))
        if plan.settings.api_key:  # on the command line, every user of the computer could read it
            env[flags.BY_SETTING["api_key"].variable] = plan.settings.api_key
        return env

    def _read_log(self, stream: IO[bytes], on_progress: Callable[[float], None]) -> None:
        pending = b""
        with stream:
            while chunk := stream.read(1 << 16):
                *lines, pending = (pending + chunk).split(b"\n")
                for line in (raw.decode(errors="replace").rstrip() for raw in lines):
                    self._last_words.append(self._censor(line))
                    self._note(line)
                if dots := len(pending) - len(pending.rstrip(b".")):
                    on_progress(min(dots / 100, 1.0))  # the loader prints one for each percent

    def _load(self, plan: Plan, on_progress: Callable[[float], None]) -> None:
        plan = self._allowed(plan)
        self._api = ServerApi.of(plan.settings)
        command = children.helper_command(
            "layerdeck.engine.process.guard_main", *self._command(plan)
        )
        with self._lock:
            if self._closed:
                raise CancelledError("Stopped.")
            self._guard = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=self._environment(plan),
                **children.no_console(),
            )
            arguments = (self._guard.stdout, on_progress)
            self._reader = threading.Thread(target=self._read_log, args=arguments, daemon=True)
            self._reader.start()
        while not self._api.is_ready():
            self._check_alive()
            time.sleep(0.1)
        self.address = self._api.address
        on_progress(1.0)

    def _check_alive(self, patience: float = 0.0) -> None:
        if self._closed:
            raise CancelledError("Stopped.")
        if self._guard and self._reader:
            with suppress(subprocess.TimeoutExpired):
                code = status_from_guard(self._guard.wait(patience))
                self._reader.join(2)
                raise EngineError(
                    children.describe_exit("llama-server", code, list(self._last_words))
                )

    def _events(self, path: str, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
        self._interrupted = False
        try:
            yield from self._api.events(path, body | {"timings_per_token": True})
        except (OSError, http.client.HTTPException) as error:
            if not self._interrupted:
                self._check_alive(patience=3)
                raise EngineError(f"The connection to llama-server broke: {error}.") from None

    def _reply(self, text: str, timings: dict[str, Any], ended: Literal["stop", "length"]) -> Reply:
        if not timings and not self._interrupted:
            self._check_alive(patience=3)
        tokens = int(timings.get("predicted_n", 0))
        speed = float(timings.get("predicted_per_second") or 0)
        return Reply(
            text,
            int(timings.get("prompt_n", 0)),
            float(timings.get("prompt_ms", 0)) / 1000,
            tokens,
            (tokens - 1) / speed if speed else 0.0,
            "cancelled" if self._interrupted else ended,
        )

    def chat(
        self,
        messages: list[Message],
        max_tokens: int,
        temperature: float = 0.0,
        on_text: Callable[[str], None] = ignore,
    ) -> Reply:
        body = {"messages": messages, "max_tokens": max_tokens, "temperature": temperature}
        pieces, timings, finish = [], dict[str, Any](), None
        for event in self._events("/v1/chat/completions", body):
            timings = event.get("timings", timings)
            self._cache_used = sum(
                timings.get(k, 0) for k in ("cache_n", "prompt_n", "predicted_n")
            )
            for choice in event.get("choices", ()):
                delta, finish = choice.get("delta", {}), choice.get("finish_reason") or finish
                if piece := delta.get("content") or delta.get("reasoning_content"):
                    pieces.append(piece)
                    on_text(piece)
        if finish is None and not self._interrupted:
            self._check_alive(patience=3)
        return self._reply("".join(pieces), timings, "length" if finish == "length" else "stop")

    def time(self, prompt_tokens: int, new_tokens: int) -> Reply:
        span = max(self.plan.model.vocabulary_size, 1)
        body = {
            "prompt": [position * 7919 % span for position in range(1, prompt_tokens + 1)],
            "n_predict": new_tokens,
            "ignore_eos": True,
            "cache_prompt": False,
            "temperature": 0,
        }
        timings = [
            event["timings"] for event in self._events("/completion", body) if "timings" in event
        ]
        return self._reply("", timings[-1] if timings else {}, "length")

    def status(self) -> Status:
        if self.loaded:
            self._check_alive()
        return Status(self._cache_used, self.plan.context if self.loaded else 0)

    def interrupt(self) -> None:
        self._interrupted = True
        self._api.hang_up()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._api.hang_up()
        if self._guard and self._guard.stdin and self._reader:
            self._guard.stdin.close()
            self._guard.wait()
            self._reader.join(2)
        super().close()
