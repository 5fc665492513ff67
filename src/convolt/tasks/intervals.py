"""Scores with their 95% confidence intervals, reckoned over groups of samples.

A score's *influences* say how far each sample moves it. Samples of one group, such as the frames
of a video, tend to move it the same way, so the variance is that of the groups' summed influences.
"""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from convolt.graph import Array

_Z = NormalDist().inv_cdf(0.975)


class Score(NamedTuple):
    value: float
    interval: tuple[float, float]
    baseline: float | None = None
    """What always giving the commonest answer, or the mean, would score."""
    is_share: bool = True

    def text(self, value: float | None = None) -> str:
        """The score, or another number in its unit."""
        return format(self.value if value is None else value, ".2%" if self.is_share else ".4g")

    @property
    def span(self) -> str:
        return " to ".join(map(self.text, self.interval))


def share(value: float, influences: Array, weights: Array, groups: Array | None) -> Score:
    """A score from 0 to 1, with Wilson's interval for the count of samples that it is worth.

    `weights` say how much each sample counts. Where there is no spread to measure, as when all
    answers are right, the samples of a group are taken to be as one.
    """
    if not weights.any():
        return Score(value, (0.0, 1.0))
    count, most = (
        weights.sum() ** 2 / np.square(sums).sum() for sums in (_sums(weights, groups), weights)
    )
    (variance, quantile), alone = _spread(influences, weights, groups), np.square(influences).sum()
    if min(variance, alone) > 1e-20:
        # What the samples would be worth without groups, divided by Kish's design effect.
        count = min(most, value * (1 - value) / alone) * min(1, alone / variance)
    extra = float(quantile**2 / count)
    centre = (value + extra / 2) / (1 + extra)
    radius = math.sqrt(max(extra * value * (1 - value), 0) + extra**2 / 4) / (1 + extra)
    return Score(value, (max(centre - radius, 0.0), min(centre + radius, 1.0)))


def ratio(parts: Array, wholes: Array, groups: Array | None) -> Score:
    """The share that the samples' parts have of their wholes: 0 if there is no whole."""
    rows = np.flatnonzero(wholes)
    parts, wholes = parts[rows].astype(float), wholes[rows].astype(float)
    total = wholes.sum() or 1
    value = float(parts.sum() / total)
    influences = (parts - value * wholes) / total
    return share(value, influences, wholes, None if groups is None else groups[rows])


def mean(values: Array, groups: Array | None) -> Score:
    """The mean of errors, which are never negative."""
    value = float(values.mean(dtype=np.float64))
    variance, quantile = _spread((values - value) / len(values), np.ones(len(values)), groups)
    radius = quantile * math.sqrt(variance)
    return Score(value, (max(value - radius, 0.0), value + radius), is_share=False)


def _sums(values: Array, groups: Array | None) -> Array:
    return values if groups is None else np.bincount(groups, values)


def _spread(influences: Array, weights: Array, groups: Array | None) -> tuple[float, float]:
    """A score's variance, and by how many standard errors its interval reaches out."""
    variance = float(np.square(_sums(influences, groups)).sum())
    count = int(np.count_nonzero(_sums(weights, groups)))
    if count in (1, np.count_nonzero(weights)):
        return variance, _Z
    # Few groups tell little about their own spread. This series gives Student's quantile.
    first, second = (_Z**3 + _Z) / 4, (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96
    return variance * count / (count - 1), _Z + (first + second / (count - 1)) / (count - 1)
