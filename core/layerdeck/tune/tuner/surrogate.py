"""Learns from each trial how the real speeds differ from the predicted ones. It is slow to import.

The logarithm of real over predicted time is taken for a sum of unknown effects: one for the whole
machine, one for each part of a token's time, and one for each value of each lever. Candidates
that share effects are alike, so a trial of one tells about the others, and also how sure that is.
This is a Gaussian process.
"""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerdeck.fit import levers
from layerdeck.fit.space import Candidate
from layerdeck.speed.rates import Goal, Speeds
from layerdeck.tune.tuner.forecasts import Forecast

Array = NDArray[np.float64]
_NOISE = 0.03
_MACHINE, _HOST, _UPLOADS = 1.0, 0.3, 0.5  # how far each may be from the model, as logarithms


class Belief(NamedTuple):
    """For each candidate, the logarithm of the goal's seconds."""

    mean: Array
    deviation: Array  # the standard deviation of its difference from the best one measured


class Surrogate:
    def __init__(self, candidates: Sequence[Candidate], forecasts: Sequence[Forecast]) -> None:
        self._predicted = -np.log(np.array([forecast.speeds for forecast in forecasts]))
        whole = np.full((len(candidates), 1), _MACHINE)
        parts = np.array([(f.host_share * _HOST, f.upload_share * _UPLOADS) for f in forecasts])
        columns: tuple[list[Array], list[Array]] = [whole, parts], [whole]
        on_cpu = np.array([(f.host_share, f.cpu_reads_prompts) for f in forecasts])
        positions = [dict(candidate.positions) for candidate in candidates]
        for lever in levers.LEVERS:
            for prior in lever.priors:
                keys = list(map(prior.key or itemgetter(lever.name), positions))
                is_shared = np.array([[a == b for b in dict.fromkeys(keys)] for a in keys], float)
                reach = on_cpu if prior.on_cpu_only else np.ones_like(on_cpu)
                columns[0].append(is_shared * prior.generation * reach[:, :1])
                columns[1].append(is_shared * prior.prompt * reach[:, 1:])
        self._features = [np.hstack(own_columns) for own_columns in columns]

    def _posterior(self, which: int, measured: Mapping[int, Speeds]) -> tuple[Array, Array]:
        """The logarithm of the seconds for a token, and the covariance of the effects."""
        features, tried = self._features[which], list(measured)
        real = -np.log([speeds[which] for speeds in measured.values()])
        seen = features[tried] / _NOISE
        covariance = np.linalg.inv(np.eye(features.shape[1]) + seen.T @ seen)
        effects = covariance @ seen.T @ (real - self._predicted[tried, which]) / _NOISE
        return self._predicted[:, which] + features @ effects, covariance.astype(np.float64)

    def belief(self, goal: Goal, measured: Mapping[int, Speeds]) -> Belief:
        posteriors = [self._posterior(which, measured) for which in range(len(Speeds._fields))]
        counts = (goal.tokens, goal.prompt_tokens)
        parts = [count * np.exp(mean) for count, (mean, _) in zip(counts, posteriors, strict=True)]
        total = parts[0] + parts[1]
        best = min(measured, key=total.__getitem__, default=0)
        variance = np.zeros(len(total))
        for features, part, (_, covariance) in zip(self._features, parts, posteriors, strict=True):
            apart = features - features[best]
            variance += (part / total) ** 2 * ((apart @ covariance) * apart).sum(axis=1)
        return Belief(np.log(total), np.sqrt(np.maximum(variance, 0)))
