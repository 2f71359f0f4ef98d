"""One load of a candidate, and the speeds that it shows on real text."""

from collections.abc import Collection
from contextlib import closing
from dataclasses import replace

from layerdeck.engine.build import Build
from layerdeck.engine.messages import Reply
from layerdeck.engine.runners.base import Runner
from layerdeck.fit.paging import host_excess
from layerdeck.formats.llamacpp.flags import Group
from layerdeck.memory.figures import Estimate
from layerdeck.memory.sizer import Sizer
from layerdeck.plan.plan import Plan
from layerdeck.speed.bandwidth import takes_uploads
from layerdeck.speed.estimate import typical_depth
from layerdeck.speed.experts.tap import TraceTap
from layerdeck.speed.prediction import Measured, cache_use, learn
from layerdeck.speed.prompts import with_background
from layerdeck.speed.rates import Goal, Speeds
from layerdeck.speed.timing import FEWEST_TOKENS, Stopwatch, Timing, Workload, ask

QUESTION_DEPTH = 256  # about the tokens of a question with its template
_SHORTEST_PROMPT, _LONGEST_PROMPT = 128, 4096
_SHORTEST_REPLY, _LONGEST_REPLY = 16, 160
# A trial is ended once it has taken this many times as long as the longest good one.
_TIMEOUT_FACTOR, _SHORTEST_TIMEOUT_SECONDS = 4, 20
_SHARE_FOR_DEPTH, _LEAST_DEPTH, _ROOM_BESIDE_BACKGROUND, _SAMPLE_LINES = 0.25, 256, 768, 8


def fetches_weights(estimate: Estimate) -> bool:
    """Whether a batch may have to upload its weights, or read them from disk."""
    return any(map(takes_uploads, estimate.plan.machine.devices)) or host_excess(estimate) > 0


class Bench:
    """The first trial sets `workload`, and all later ones do the same work."""

    def __init__(
        self, build: Build, goal: Goal, seconds_a_trial: float, agreed: Collection[Group] = ()
    ) -> None:
        self.stopwatch = Stopwatch()
        self.workload: Workload | None = None
        self.depth: int | None = None  # None for as deep as a trial's time allows
        # Where a batch has to fetch its weights, only a prompt that fills it shows its speed.
        self.fills_micro_batch = False
        self._build, self._goal, self._seconds, self._agreed = build, goal, seconds_a_trial, agreed
        self._longest = 0.0

    def _size_workload(self, runner: Runner, warm_up: Reply) -> Workload:
        """As much as fits a trial's time, with more of it for what the goal is about."""
        for_prompt = self._seconds * (0.25 if self._goal.prompt_tokens else 0.1)
        for_a_reply = self._seconds * (0.15 if self._goal.tokens else 0.05)
        room = runner.plan.slot_context - _SHORTEST_REPLY
        longest = max(min(_LONGEST_PROMPT, room), 1)
        length, speed = min(_SHORTEST_PROMPT, longest), 0.0
        while length * 2 <= longest:
            read = runner.time(length, FEWEST_TOKENS)
            speed = read.prompt_speed
            if read.prompt_seconds * 2 > for_prompt:
                break
            length *= 2
        tokens = min(max(int(warm_up.speed * for_a_reply), _SHORTEST_REPLY), _LONGEST_REPLY)
        affordable = int(speed * self._seconds * _SHARE_FOR_DEPTH)
        depth = min(typical_depth(runner.plan), affordable) if self.depth is None else self.depth
        return _at_depth(runner, Workload(length, tokens), depth)

    def work_for(self, plan: Plan) -> Workload:
        work = self.workload or Workload(tokens=2 * _SHORTEST_REPLY)
        batch = min(plan.settings.micro_batch, plan.slot_context - _SHORTEST_REPLY)
        is_too_short = self.fills_micro_batch and work.prompt_tokens < batch
        return replace(work, prompt_tokens=batch) if is_too_short else work

    def measure(self, plan: Plan, questions: tuple[str, ...], by_own_fit: bool = False) -> Timing:
        """With `by_own_fit`, llama.cpp places the weights. Raises CancelledError once stopped."""

        def one_repeat() -> Workload:
            return replace(self.work_for(plan), repeats=1, questions=questions)

        def resize(runner: Runner, warm_up: Reply) -> Workload:
            self.workload = self.workload or self._size_workload(runner, warm_up)
            return one_repeat()

        start = self._build.self_fitting_server if by_own_fit else self._build.runner
        runner = start(plan, agreed=self._agreed)
        # llama.cpp's own plan may be many times as slow as ours, and is no stall for that.
        limit = max(self._longest * _TIMEOUT_FACTOR, _SHORTEST_TIMEOUT_SECONDS)
        has_limit = self._longest and not by_own_fit
        with closing(TraceTap(runner)) as tap:
            trial = self.stopwatch.time(
                runner, one_repeat(), limit=limit if has_limit else None, resize=resize
            )
            if trial.speeds:
                tap.harvest()
                self._longest = max(self._longest, trial.seconds)
        return trial

    def learn_from(self, sizer: Sizer, plan: Plan, speeds: Speeds) -> None:
        """Let the speeds of a trial of this plan correct later estimates."""
        work, figures, use = self.work_for(plan), sizer.estimate(plan), cache_use(plan)
        learn(figures, Measured(speeds, 0, work.tokens, work.depth + QUESTION_DEPTH), use)
        learn(figures, Measured(speeds, work.prompt_tokens, 0, work.prompt_tokens), use)

    def short_prompt_speed(self, plan: Plan, tokens: int) -> float:
        """It is 0 if the run fails."""
        runner = self._build.runner(plan, agreed=self._agreed)
        timing = self.stopwatch.time(runner, Workload(tokens, FEWEST_TOKENS))
        return timing.speeds.prompt if timing.speeds else 0.0


def _at_depth(runner: Runner, work: Workload, depth: int) -> Workload:
    """Only the model's tokenizer knows how many lines of text make so many tokens."""
    depth = min(depth, runner.plan.slot_context - _ROOM_BESIDE_BACKGROUND)
    if depth < _LEAST_DEPTH:
        return work
    sample = ask(runner, with_background("", _SAMPLE_LINES), FEWEST_TOKENS)
    # Later lines have longer numbers in them.
    tokens_a_line = sample.prompt_tokens / _SAMPLE_LINES + 2
    return replace(work, depth=depth, background_lines=int(depth / tokens_a_line))
