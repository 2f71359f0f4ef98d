"""Whether a winner is really faster. The best of many noisy trials looks better than it is."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from layerdeck.tune.tuner.choices import Goal, Speeds

LEAST_GAIN = 0.03
_STUDENTS_T = {2: 6.31, 3: 2.92}  # by the number of pairs, one-sided at 95%


class Judgement(NamedTuple):
    gain: float  # in speed towards the goal; 0.25 is a quarter faster
    noise: float  # the gain that chance alone could show

    @property
    def is_real(self) -> bool:
        return self.gain > self.noise


def mean_speeds(measured: Sequence[Speeds]) -> Speeds:
    return Speeds(*(statistics.geometric_mean(column) for column in zip(*measured, strict=True)))


def judge(goal: Goal, pairs: Sequence[tuple[Speeds, Speeds]]) -> Judgement:
    """Each pair is the baseline and the winner, measured one right after the other."""
    ratios = [math.log(goal.seconds(before) / goal.seconds(after)) for before, after in pairs]
    margin = _STUDENTS_T[len(ratios)] * statistics.stdev(ratios) / math.sqrt(len(ratios))
    return Judgement(math.expm1(statistics.fmean(ratios)), max(math.expm1(margin), LEAST_GAIN))
