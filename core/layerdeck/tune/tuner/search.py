"""Chooses which candidates to load, and checks the winner. It is slow to import."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from layerdeck.speed import prompts
from layerdeck.tune.tuner.choices import Choice, Goal, Speeds
from layerdeck.tune.tuner.forecasts import Forecast
from layerdeck.tune.tuner.garbage import garbage_in
from layerdeck.tune.tuner.judging import LEAST_GAIN, Judgement, judge, mean_speeds
from layerdeck.tune.tuner.space import Candidate
from layerdeck.tune.tuner.surrogate import Surrogate
from layerdeck.tune.tuner.trials import Bench, Trial

LOADS_FOR_CHECKING = 2 * len(prompts.FOR_CHECKING)
_OPTIMISM = 2.0  # A candidate is tried if it would win with this many standard deviations of luck.
_AFTER_A_FAILURE = 0.15  # what each failure costs the candidates that are like it, as a logarithm
_FOR_EACH_CHANGE = 0.002  # Among equals, the one nearest to the user's plan is tried.
_FOR_THE_OTHER_SPEED = 0.02  # the weight of the speed that the goal is not about


class Outcome(NamedTuple):
    best: int  # the number of a candidate; 0 is the user's own plan
    before: Speeds | None
    after: Speeds | None
    judgement: Judgement | None = None  # None where no winner was measured again


@dataclass
class Search:
    candidates: Sequence[Candidate]
    forecasts: Sequence[Forecast]
    goal: Goal
    bench: Bench
    trials: dict[Choice, Trial]  # It starts with the user's own plan's, and maybe with more.
    refusal: Callable[[Candidate], str] = lambda _: ""  # the build's last word, before a load
    on_trial: Callable[[Candidate, Trial], object] = lambda *_: None
    loads: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        # A goal of one speed should not give the other away for nothing.
        share = _FOR_THE_OTHER_SPEED
        self._aim = Goal(
            "",
            self.goal.prompt_tokens or round(2000 * share),
            self.goal.tokens or round(500 * share),
        )
        self._surrogate = Surrogate(self.candidates, self.forecasts)

    def _measured(self) -> dict[int, Speeds]:
        trials = (self.trials.get(candidate.choice) for candidate in self.candidates)
        return {n: trial.speeds for n, trial in enumerate(trials) if trial and trial.speeds}

    def _handicaps(self) -> list[float]:
        """A failure is blamed on those of its settings that no good trial has had."""
        own = self.candidates[0].choice
        sound = {
            setting
            for choice, t in self.trials.items()
            if t.speeds
            for setting in enumerate(choice)
        }
        suspects = [
            set(enumerate(choice)) - sound for choice, t in self.trials.items() if not t.speeds
        ]
        return [
            _AFTER_A_FAILURE
            * sum(len(s.intersection(enumerate(choice))) / len(s) for s in suspects if s)
            + _FOR_EACH_CHANGE * sum(a != b for a, b in zip(choice, own, strict=True))
            for choice, _, _ in self.candidates
        ]

    def _next(self) -> int | None:
        """The untried candidate with the best hope, if that is worth a load."""
        likely, doubt = self._surrogate.belief(self._aim, self._measured())
        hopes = likely - _OPTIMISM * doubt + self._handicaps()
        untried = [n for n, c in enumerate(self.candidates) if c.choice not in self.trials]
        number = min(untried, key=hopes.__getitem__, default=None)
        to_beat = min((likely[n] for n in self._measured()), default=math.inf)
        return number if number is not None and hopes[number] < to_beat - LEAST_GAIN else None

    def _try(self, number: int) -> None:
        candidate = self.candidates[number]
        if reason := self.refusal(candidate):
            trial = Trial(None, error=reason)
        else:
            self.loads += 1
            trial = self.bench.measure(candidate.plan, prompts.FOR_SEARCH)
        sound = next((t.texts for t in self.trials.values() if t.speeds), ())
        if trial.speeds and (garbage := garbage_in(trial.texts, sound)):
            trial = trial._replace(speeds=None, error=garbage)
        self.trials[candidate.choice] = trial
        self.on_trial(candidate, trial)

    def run(self, has_time: Callable[[], bool], on_check: Callable[[int], object]) -> Outcome:
        """`on_check` hears how many of the winner's loads are done."""
        while True:
            while has_time() and (number := self._next()) is not None:
                self._try(number)
            if outcome := self._check(on_check):
                return outcome

    def best_so_far(self) -> Outcome:
        """By the surrogate, which averages the noise of trials that are alike."""
        measured = self._measured()
        if not measured:
            return Outcome(0, None, None)
        likely = self._surrogate.belief(self._aim, self._measured()).likely
        best = min(measured, key=likely.__getitem__)
        if 0 in measured and likely[best] > likely[0] - LEAST_GAIN:
            best = 0
        return Outcome(best, measured.get(0), measured[best])

    def _check(self, on_load: Callable[[int], object]) -> Outcome | None:
        """Measure the best and the user's plan in turns, on prompts that the search didn't see.

        None if it fails there. A plan that fails now and then is no gain.
        """
        outcome = self.best_so_far()
        if outcome.best == 0 or outcome.before is None:
            return outcome
        pairs = []
        for turn, unseen in enumerate(prompts.FOR_CHECKING):
            trials: dict[int, Trial] = {}
            for number in (0, outcome.best) if turn % 2 else (outcome.best, 0):
                on_load(2 * turn + len(trials))
                self.loads += 1
                trials[number] = self.bench.measure(self.candidates[number].plan, unseen)
            own, winner = trials[0], trials[outcome.best]
            if fault := winner.error or garbage_in(winner.texts, own.texts):
                failed = Trial(None, error=f"When it was measured again: {fault}")
                self.trials[self.candidates[outcome.best].choice] = failed
                self.on_trial(self.candidates[outcome.best], failed)
                return None
            if own.speeds and winner.speeds:
                pairs.append((own.speeds, winner.speeds))
        if len(pairs) < 2:
            return outcome
        before, after = (mean_speeds(column) for column in zip(*pairs, strict=True))
        judgement = judge(self.goal, pairs)
        if judgement.is_real:
            return Outcome(outcome.best, before, after, judgement)
        return Outcome(0, before, before, judgement)
