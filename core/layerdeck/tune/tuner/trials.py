"""One load of a candidate, and the speeds that it shows on real text."""

from collections.abc import Collection
from dataclasses import replace

from layerdeck.engine.build import Build
from layerdeck.engine.messages import Reply
from layerdeck.engine.runners.base import Runner
from layerdeck.formats.llamacpp.flags import Group
from layerdeck.plan.plan import Plan
from layerdeck.speed.rates import Goal
from layerdeck.speed.timing import FEWEST_TOKENS, Stopwatch, Timing, Workload, slot_context

_SHORTEST_PROMPT, _LONGEST_PROMPT = 128, 4096
_SHORTEST_REPLY, _LONGEST_REPLY = 16, 160
# A trial is ended once it has taken this many times as long as the longest good one.
_TIMEOUT_FACTOR, _SHORTEST_TIMEOUT_SECONDS = 4, 20


class Bench:
    """The first trial sets `workload`, and all later ones do the same work."""

    def __init__(
        self, build: Build, goal: Goal, seconds_a_trial: float, agreed: Collection[Group] = ()
    ) -> None:
        self.stopwatch = Stopwatch()
        self.workload: Workload | None = None
        self._build, self._goal, self._seconds, self._agreed = build, goal, seconds_a_trial, agreed
        self._longest = 0.0

    def _size_workload(self, runner: Runner, warm_up: Reply) -> Workload:
        """As much as fits a trial's time, with more of it for what the goal is about."""
        for_prompt = self._seconds * (0.35 if self._goal.prompt_tokens else 0.1)
        for_a_reply = self._seconds * (0.2 if self._goal.tokens else 0.05)
        room = slot_context(runner.plan) - _SHORTEST_REPLY
        longest = max(min(_LONGEST_PROMPT, room), 1)
        length = min(_SHORTEST_PROMPT, longest)
        while length * 2 <= longest:
            if runner.time(length, FEWEST_TOKENS).prompt_seconds * 2 > for_prompt:
                break
            length *= 2
        tokens = min(max(int(warm_up.speed * for_a_reply), _SHORTEST_REPLY), _LONGEST_REPLY)
        return Workload(length, tokens)

    def measure(self, plan: Plan, questions: tuple[str, ...], by_own_fit: bool = False) -> Timing:
        """With `by_own_fit`, llama.cpp places the weights. Raises CancelledError once stopped."""

        def one_repeat(work: Workload) -> Workload:
            return replace(work, repeats=1, questions=questions)

        def resize(runner: Runner, warm_up: Reply) -> Workload:
            self.workload = self.workload or self._size_workload(runner, warm_up)
            return one_repeat(self.workload)

        start = self._build.self_fitting_server if by_own_fit else self._build.runner
        limit = max(self._longest * _TIMEOUT_FACTOR, _SHORTEST_TIMEOUT_SECONDS)
        trial = self.stopwatch.time(
            start(plan, agreed=self._agreed),
            one_repeat(self.workload or Workload(tokens=2 * _SHORTEST_REPLY)),
            limit=limit if self._longest else None,
            resize=resize,
        )
        if trial.speeds:
            self._longest = max(self._longest, trial.seconds)
        return trial
