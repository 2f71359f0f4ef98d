"""One load of a candidate, and the speeds that it shows on real text."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from layerdeck.base.errors import CancelledError, EngineError, LayerdeckError, os_reason
from layerdeck.engine.messages import Reply
from layerdeck.engine.runners.base import Runner
from layerdeck.plan.plan import Plan
from layerdeck.tune.tuner.choices import Goal, Speeds

_WARM_UP = "List the planets of the solar system, with one fact about each."
_SHORTEST_PROMPT, _LONGEST_PROMPT = 128, 4096
_FEWEST_TOKENS, _MOST_TOKENS = 16, 160
_PATIENCE, _LEAST_PATIENCE_SECONDS = 4, 20  # The first is in units of the longest good trial.
_ROOM_FOR_REPLY = 16


class Trial(NamedTuple):
    speeds: Speeds | None
    texts: tuple[str, ...] = ()
    error: str = ""
    seconds: float = 0.0


class Workload(NamedTuple):
    prompt_tokens: int
    tokens: int  # of each reply


class Bench(Protocol):
    workload: Workload | None  # The first trial sets it, and all later ones do the same work.

    def measure(self, plan: Plan, prompts: Sequence[str], by_own_fit: bool = False) -> Trial:
        """Raises CancelledError after `cancel`. With `by_own_fit`, llama.cpp places the weights."""

    def cancel(self) -> None: ...


def _say(runner: Runner, prompt: str, tokens: int) -> Reply:
    return runner.chat([{"role": "user", "content": prompt}], tokens)


class RealBench:
    def __init__(
        self, make_runner: Callable[[Plan, bool], Runner], goal: Goal, seconds_a_trial: float
    ) -> None:
        self.workload: Workload | None = None
        self._make_runner, self._goal, self._seconds = make_runner, goal, seconds_a_trial
        self._runner: Runner | None = None
        self._lock = threading.Lock()
        self._cancelled = False
        self._longest = 0.0

    def cancel(self) -> None:
        with self._lock:
            self._cancelled, runner = True, self._runner
        if runner:
            runner.close()

    def _size_workload(self, runner: Runner, warm_up: Reply) -> Workload:
        """As much as fits a trial's time, with more of it for what the goal is about."""
        plan, goal = runner.plan, self._goal
        for_prompt = self._seconds * (0.35 if goal.prompt_tokens else 0.1)
        for_a_reply = self._seconds * (0.2 if goal.tokens else 0.05)
        room = plan.context // (1 if plan.settings.unified else plan.settings.sequences)
        longest = max(min(_LONGEST_PROMPT, room - _ROOM_FOR_REPLY), 1)
        length = min(_SHORTEST_PROMPT, longest)
        while length * 2 <= longest and runner.time(length, 2).prompt_seconds * 2 <= for_prompt:
            length *= 2
        tokens = min(max(int(warm_up.speed * for_a_reply), _FEWEST_TOKENS), _MOST_TOKENS)
        return Workload(length, tokens)

    def _run(self, runner: Runner, prompts: Sequence[str]) -> tuple[Speeds, tuple[str, ...]]:
        runner.load()
        # This pages mapped weights in, and begins to fill an expert cache.
        warm_up = _say(
            runner, _WARM_UP, self.workload.tokens // 2 if self.workload else _FEWEST_TOKENS
        )
        work = self.workload = self.workload or self._size_workload(runner, warm_up)
        replies = [_say(runner, prompt, work.tokens) for prompt in prompts]
        read = runner.time(work.prompt_tokens, 2)
        timed = [reply for reply in replies if reply.speed] or [runner.time(1, work.tokens)]
        seconds = sum(reply.seconds for reply in timed)
        if not (seconds and read.prompt_speed):
            raise EngineError("The reply came without usable timings.")
        generation = sum(reply.tokens - 1 for reply in timed) / seconds
        return Speeds(generation, read.prompt_speed), tuple(reply.text for reply in replies)

    def measure(self, plan: Plan, prompts: Sequence[str], by_own_fit: bool = False) -> Trial:
        with self._lock:
            if self._cancelled:
                raise CancelledError("Stopped.")
            runner = self._runner = self._make_runner(plan, by_own_fit)
        started, patience = (
            time.monotonic(),
            max(self._longest * _PATIENCE, _LEAST_PATIENCE_SECONDS),
        )
        watchdog = threading.Timer(patience, runner.close)
        watchdog.daemon = True
        if self._longest:
            watchdog.start()
        try:
            with runner:
                trial = Trial(*self._run(runner, prompts))
        except (LayerdeckError, OSError) as error:
            reason = (
                f"The run failed: {os_reason(error)}." if isinstance(error, OSError) else str(error)
            )
            is_overdue = self._longest and time.monotonic() - started >= patience
            trial = Trial(
                None, error=f"It stalled, or took over {patience:.0f} s." if is_overdue else reason
            )
        finally:
            watchdog.cancel()
        if self._cancelled:
            raise CancelledError("Stopped.")
        seconds = time.monotonic() - started
        if trial.speeds:
            self._longest = max(self._longest, seconds)
        return trial._replace(seconds=seconds)
