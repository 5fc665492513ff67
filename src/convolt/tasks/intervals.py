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

    @classmethod
    def exact(cls, value: float, *, is_share: bool = True) -> Score:
        """A number that is shown among scores, and has no interval."""
        return cls(value, (value, value), is_share=is_share)

    def text(self, value: float | None = None) -> str:
        """The score, or another number in its unit."""
        return format(self.value if value is None else value, ".2%" if self.is_share else ".4g")

    @property
    def span(self) -> str:
        return " to ".join(map(self.text, self.interval))


def share(
    value: float, influences: Array, weights: Array, groups: Array | None, thin: bool = False
) -> Score:
    """A score from 0 to 1, with Wilson's interval for the count of samples that it is worth.

    `weights` say how much each sample counts. Where there is no spread to measure, as when all
    answers are right, the samples of a group are taken to be as one. So they are, at best, if the
    score is `thin`: it rests on a class whose groups are too few to show their spread.
    """
    if not weights.any():
        return Score(value, (0.0, 1.0))
    total = weights.sum()
    count, most = (total**2 / np.square(x).sum() for x in (_sums(weights, groups), weights))
    found, alone = np.count_nonzero(_sums(weights, groups)), np.square(influences).sum()
    variance, quantile = _variance(influences, groups), _Z
    if 1 < found < np.count_nonzero(weights):  # Few groups tell little about their own spread.
        variance, quantile = variance * found / (found - 1), _student(int(found - 1))
    if min(variance, alone) > 1e-20:
        # What the samples would be worth without groups, divided by Kish's design effect.
        worth = min(most, value * (1 - value) / alone) * min(1, alone / variance)
        count = min(count, worth) if thin else worth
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


def ratios(parts: Array, wholes: Array) -> tuple[Array, Array]:
    """For each column, the share that its parts have of its wholes, and the rows' influences."""
    totals = wholes.sum(axis=0, dtype=np.float64)
    totals[totals == 0] = 1
    values = parts.sum(axis=0) / totals
    return values, (parts - values * wholes) / totals


def mean(values: Array, groups: Array | None) -> Score:
    """The mean of errors, which are never negative."""
    value = float(values.mean(dtype=np.float64))
    score = around(value, (values - value) / len(values), groups, 0, math.inf)
    return score._replace(is_share=False)


def around(value: float, influences: Array, groups: Array | None, low: float, high: float) -> Score:
    """With Student's interval, within these bounds. One group alone leaves only the bounds."""
    count, radius = len(influences if groups is None else np.unique(groups)), math.inf
    if count > 1:
        radius = _student(count - 1) * math.sqrt(
            _variance(influences, groups) * count / (count - 1)
        )
    return Score(value, (max(value - radius, low), min(value + radius, high)))


def _sums(values: Array, groups: Array | None) -> Array:
    return values if groups is None else np.bincount(groups, values)


def _variance(influences: Array, groups: Array | None) -> float:
    return float(np.square(_sums(influences, groups)).sum())


def _student(freedom: int) -> float:
    """Student's 97.5% quantile for so many degrees of freedom, as a series in their inverse."""
    return (
        12.706 if freedom == 1 else float(np.polyval([1.590, 2.556, 2.822, 2.372, _Z], 1 / freedom))
    )
