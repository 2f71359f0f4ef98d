"""Whether a winner is really faster. The best of many noisy trials looks better than it is."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from layerdeck.speed.rates import Goal, Speeds

LEAST_GAIN = 0.03
# One-sided at 95%, by the number of pairs. For more pairs the last value is on the safe side.
_STUDENTS_T = {2: 6.31, 3: 2.92, 4: 2.35, 5: 2.13}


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
    students_t = _STUDENTS_T[min(len(ratios), max(_STUDENTS_T))]
    margin = students_t * statistics.stdev(ratios) / math.sqrt(len(ratios))
    return Judgement(math.expm1(statistics.fmean(ratios)), max(math.expm1(margin), LEAST_GAIN))
