"""Chooses which candidates to load, and checks the winner. It is slow to import."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from layerdeck.fit.levers import Positions
from layerdeck.fit.space import Candidate
from layerdeck.speed import prompts
from layerdeck.speed.rates import Goal, Speeds
from layerdeck.speed.timing import Timing
from layerdeck.tune.tuner.forecasts import Forecast
from layerdeck.tune.tuner.garbage import garbage_in
from layerdeck.tune.tuner.judging import LEAST_GAIN, Judgement, judge, mean_speeds
from layerdeck.tune.tuner.surrogate import Surrogate
from layerdeck.tune.tuner.trials import Bench

LOADS_FOR_CHECKING = 2 * len(prompts.FOR_CHECKING)
_CONFIDENCE_WIDTH = 2.0  # in standard deviations
_AFTER_A_FAILURE = 0.15  # what each failure costs the candidates that are like it, as a logarithm
_FOR_EACH_CHANGE = 0.002  # Among equals, the one nearest to the user's plan is tried.


class Winner(NamedTuple):
    number: int  # of a candidate; 0 is the user's own plan
    before: Speeds | None
    after: Speeds | None
    judgement: Judgement | None = None  # None where no winner was measured again


@dataclass
class TrialSearch:
    candidates: Sequence[Candidate]
    forecasts: Sequence[Forecast]
    goal: Goal
    bench: Bench
    trials: dict[Positions, Timing]  # It starts with the user's own plan's, and maybe with more.
    refusal: Callable[[Candidate], str]  # asked before a candidate is loaded
    on_trial: Callable[[Candidate, Timing], object]
    first: int = 0  # the candidate to try before any other
    loads: int = field(default=0, init=False)
    ran_out_of_time: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self._aim = self.goal.for_ranking
        self._surrogate = Surrogate(self.candidates, self.forecasts)

    def _measured(self) -> dict[int, Speeds]:
        trials = (self.trials.get(candidate.positions) for candidate in self.candidates)
        return {n: trial.speeds for n, trial in enumerate(trials) if trial and trial.speeds}

    def _penalties(self) -> list[float]:
        """A failure is blamed in equal parts on those of its values that no good trial has had."""
        proven = {value for positions, t in self.trials.items() if t.speeds for value in positions}
        blamed = [positions - proven for positions, t in self.trials.items() if not t.speeds]
        own = self.candidates[0].positions
        return [
            _AFTER_A_FAILURE
            * sum(len(values & positions) / len(values) for values in blamed if values)
            + _FOR_EACH_CHANGE * len(positions - own)
            for positions, _, _ in self.candidates
        ]

    def _next(self) -> int | None:
        """The untried candidate whose time has the least lower confidence bound.

        None if even that bound is no gain on the best one measured.
        """
        mean, deviation = self._surrogate.belief(self._aim, self._measured())
        bounds = mean - _CONFIDENCE_WIDTH * deviation + self._penalties()
        untried = [n for n, c in enumerate(self.candidates) if c.positions not in self.trials]
        number = min(untried, key=bounds.__getitem__, default=None)
        to_beat = min((mean[n] for n in self._measured()), default=math.inf)
        return number if number is not None and bounds[number] < to_beat - LEAST_GAIN else None

    def _try(self, number: int) -> None:
        candidate = self.candidates[number]
        if reason := self.refusal(candidate):
            trial = Timing(None, error=reason)
        else:
            self.loads += 1
            trial = self.bench.measure(candidate.plan, prompts.FOR_SEARCH)
        references = next((t.texts for t in self.trials.values() if t.speeds), ())
        if trial.speeds and (garbage := garbage_in(trial.texts, references)):
            trial = trial._replace(speeds=None, error=garbage)
        self.trials[candidate.positions] = trial
        self.on_trial(candidate, trial)

    def run(self, has_time: Callable[[], bool], on_check: Callable[[int], object]) -> Winner:
        """`on_check` hears how many of the winner's loads are done."""
        if self.candidates[self.first].positions not in self.trials:
            self._try(self.first)
        while True:
            while has_time() and (number := self._next()) is not None:
                self._try(number)
            self.ran_out_of_time = self._next() is not None
            if winner := self._check(on_check):
                return winner

    def best_so_far(self) -> Winner:
        """By the surrogate, which averages the noise of trials that are alike."""
        measured = self._measured()
        if not measured:
            return Winner(0, None, None)
        mean = self._surrogate.belief(self._aim, self._measured()).mean
        best = min(measured, key=mean.__getitem__)
        if 0 in measured and mean[best] > mean[0] - LEAST_GAIN:
            best = 0
        return Winner(best, measured.get(0), measured[best])

    def _check(self, on_load: Callable[[int], object]) -> Winner | None:
        """Measure the best and the user's plan in turns, on prompts that the search didn't see.

        None if it fails there. A plan that fails now and then is no gain.
        """
        winner = self.best_so_far()
        if winner.number == 0 or winner.before is None:
            return winner
        pairs = []
        for turn, unseen in enumerate(prompts.FOR_CHECKING):
            trials: dict[int, Timing] = {}
            for number in (0, winner.number) if turn % 2 else (winner.number, 0):
                on_load(2 * turn + len(trials))
                self.loads += 1
                trials[number] = self.bench.measure(self.candidates[number].plan, unseen)
            own, best = trials[0], trials[winner.number]
            if fault := best.error or garbage_in(best.texts, own.texts):
                failed = Timing(None, error=f"When it was measured again: {fault}")
                self.trials[self.candidates[winner.number].positions] = failed
                self.on_trial(self.candidates[winner.number], failed)
                return None
            if own.speeds and best.speeds:
                pairs.append((own.speeds, best.speeds))
        if len(pairs) < 2:
            return winner
        before, after = (mean_speeds(column) for column in zip(*pairs, strict=True))
        judgement = judge(self.goal, pairs)
        if judgement.is_real:
            return Winner(winner.number, before, after, judgement)
        return Winner(0, before, before, judgement)
