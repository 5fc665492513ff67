"""How well probabilities rank the samples, and how far they can be taken at their word."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from convolt.graph import Array
from convolt.tasks import intervals


class Area(NamedTuple):
    """The area under a curve, and each sample's part in it: see `intervals`."""

    value: float
    influences: Array
    weights: Array


class Ranking:
    """The samples of one yes-or-no question, cut at each of their probabilities, highest first."""

    def __init__(self, probabilities: Array, positive: Array) -> None:
        """There must be both positive samples and others."""
        self.positive = positive
        levels, self._cut = np.unique(-probabilities, return_inverse=True)
        self._yes, self._no = (
            np.bincount(self._cut[chosen], minlength=len(levels))
            for chosen in (positive, ~positive)
        )
        found, self._alarms = self._yes.cumsum(), (self._yes + self._no).cumsum()
        self.recall = found / found[-1]
        self.precision = found / self._alarms
        self.false_alarms = self._no.cumsum() / self._no.sum()

    def roc_area(self) -> Area:
        """The chance that a positive sample outranks another, with DeLong's influences."""
        positives, others = self._yes.sum(), self._no.sum()
        beaten = 1 - self.false_alarms + self._no / others / 2
        beating = self.recall - self._yes / positives / 2
        value = float(beaten @ self._yes / positives)
        weights = np.where(self.positive, 1 / positives, 1 / others)
        own = np.where(self.positive, beaten[self._cut], beating[self._cut])
        return Area(value, (own - value) * weights, weights)

    def average_precision(self) -> Area:
        """The mean precision at the positive samples, which each sample changes after it."""
        positives = self._yes.sum()
        value = float(self.precision @ self._yes / positives)
        reach = self._yes / self._alarms
        gain, loss = (x[::-1].cumsum()[::-1] for x in (reach, reach * self.precision))
        changes = np.where(self.positive, (self.precision - value + gain)[self._cut], 0)
        return Area(value, (changes - loss[self._cut]) / positives, self.positive / positives)


def mean_area(areas: Iterable[Area], groups: Array | None, thin: bool) -> intervals.Score:
    """The mean of at least one area, each on the same samples."""
    count, totals = 0, list[Any]([0, 0, 0])
    for area in areas:
        count += 1
        totals = [total + part for total, part in zip(totals, area, strict=True)]
    value, influences, weights = (np.divide(total, count) for total in totals)
    return intervals.share(float(value), influences, weights, groups, thin)


def reliability(confidence: Array, right: Array, bands: int = 10) -> tuple[Array, Array]:
    """The mean confidence, and the share of right answers, in each band that has samples."""
    places = np.minimum((confidence * bands).astype(int), bands - 1)
    counts = np.bincount(places)
    said, found = (np.bincount(places, x)[counts > 0] for x in (confidence, right))
    return said / counts[counts > 0], found / counts[counts > 0]
