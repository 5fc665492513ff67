"""Scores of a model on labelled samples. All are taken over the whole set, never over batches."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from convolt.display.tables import Table, Tabular
from convolt.display.text import lines, shortened
from convolt.graph import Array
from convolt.tasks import intervals
from convolt.tasks.curves import Area, Ranking, mean_area
from convolt.tasks.exhibits import Chart, Curve, Exhibit, Ratings
from convolt.tasks.intervals import Score

_TITLES = {
    "auc": "ROC area",
    "r2": "R²",
    "f1": "F1",
    "mean_f1": "mean F1",
    "iou": "IoU",
    "mean_iou": "mean IoU",
    "dice": "Dice",
    "mean_dice": "mean Dice",
}
_MOST_CURVES, _MANY_CLASSES = 5, 20
_ENOUGH_GROUPS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Tabular):
    """The mean loss, and what follows from comparing answers with the truth.

    Each task has its own kind, in which each of `scores` is also an attribute.
    """

    loss: float
    answers: Array
    truth: Array
    groups: Array | None
    """Each sample's group, numbered from 0, over which intervals are reckoned."""

    @property
    def count(self) -> int:
        return len(self.truth)

    @property
    @abstractmethod
    def scores(self) -> dict[str, Score]:
        """By name, the headline first."""

    @property
    def headline(self) -> str:
        """The first score in words, with its interval and its baseline."""
        return next(self._sentences())

    def as_dict(self) -> dict[str, Any]:
        """The scores as plain numbers and lists, for JSON."""
        return self.brief()

    def brief(self) -> dict[str, Any]:
        """`as_dict`, without the details."""
        scores = self.scores.items()
        return {name: score.value for name, score in scores} | {
            "intervals": {
                name: [x if math.isfinite(x) else None for x in score.interval]
                for name, score in scores
            },
            "baselines": {name: score.baseline for name, score in scores},
            "loss": self.loss,
            "count": self.count,
            "groups": self.group_count,
        }

    @property
    def group_count(self) -> int:
        return self.count if self.groups is None else len(np.unique(self.groups))

    def table(self) -> Table:
        grouped = f" in {self.group_count:,} groups" * (self.group_count < self.count)
        last = f"loss {self.loss:.4g} on {self.count:,} samples{grouped}"
        return Table.of(self.details(), lines(*self._sentences(), last))

    def details(self) -> list[list[str]]:
        """The rows of a table that goes with the scores, headings first."""
        return []

    def exhibits(self) -> Iterator[Exhibit]:
        """The task's part of the report."""
        return iter(())

    def one_of_each_group(self, rows: Array) -> Array:
        """The first of each, in the given order."""
        if self.groups is None:
            return rows
        return rows[np.sort(np.unique(self.groups[rows], return_index=True)[1])]

    def _sentences(self) -> Iterator[str]:
        for name, score in self.scores.items():
            guess = (
                ""
                if score.baseline is None
                else f"; one fixed answer gets {score.text(score.baseline)}"
            )
            yield f"{title_of(name)} {score.text()} (95% interval {score.span}{guess})"


@dataclass(frozen=True, eq=False, repr=False)
class ClassEvaluation(Evaluation):
    """For answers that are a probability for each of `classes`."""

    classes: Array

    @property
    def probabilities(self) -> Array:
        return self.answers

    @property
    @abstractmethod
    def predicted(self) -> Array:
        """The model's decisions, in the form of `truth`."""

    @abstractmethod
    def members(self, decisions: Array, index: int) -> Array:
        """Which samples have a class, according to `truth` or to `predicted`."""

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.predicted == self.truth))

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of the accuracy. Without groups, it is Wilson's."""
        right = (self.predicted == self.truth).reshape(self.count, -1).mean(axis=1)
        return intervals.ratio(right, np.ones(self.count), self.groups).interval

    @cached_property
    def by_class(self) -> dict[str, list[Score]]:
        """Precision, recall and F1. Each is 0 where there is nothing to divide by."""
        found: dict[str, list[Score]] = {"precision": [], "recall": [], "f1": []}
        for index in range(len(self.classes)):
            true, said = (self.members(x, index) for x in (self.truth, self.predicted))
            wholes = said, true, true / 2 + said / 2
            for scores, whole in zip(found.values(), wholes, strict=True):
                scores.append(intervals.ratio(true & said, whole, self.groups))
        return found

    @property
    def precision(self) -> Array:
        return np.array([score.value for score in self.by_class["precision"]])

    @property
    def recall(self) -> Array:
        return np.array([score.value for score in self.by_class["recall"]])

    @property
    def f1(self) -> Array:
        return np.array([score.value for score in self.by_class["f1"]])

    @cached_property
    def support(self) -> Array:
        """How many samples each class has."""
        return np.array([self.members(self.truth, x).sum() for x in range(len(self.classes))])

    @property
    def ranked(self) -> list[int]:
        """The classes that have curves: some samples have them, and some do not."""
        return np.flatnonzero((self.support > 0) & (self.support < self.count)).tolist()

    def ranking(self, index: int) -> Ranking:
        """One class against all others, with its ROC and precision–recall curves."""
        return Ranking(self.probabilities[:, index], self.members(self.truth, index))

    def mean_area(self, area: Callable[[Ranking], Area], baseline: float) -> Score:
        """The mean of one kind of area over the `ranked` classes."""
        areas = (area(self.ranking(index)) for index in self.ranked)
        return mean_area(areas, self.groups, self.is_thin)._replace(baseline=baseline)

    @cached_property
    def is_thin(self) -> bool:
        """Whether some class lies in too few of the groups to show how they vary."""
        if self.groups is None:
            return False
        counts = (len(np.unique(self.groups[self.members(self.truth, x)])) for x in self.ranked)
        enough = min(_ENOUGH_GROUPS, self.group_count)
        return any(count < enough for count in counts)

    @property
    def mean_average_precision(self) -> float:
        """The mean area under the classes' precision–recall curves. NaN if none has a curve."""
        return self.scores["mean_average_precision"].value if self.ranked else math.nan

    def as_dict(self) -> dict[str, Any]:
        found = with_classes(super().as_dict(), self.classes, self.support, self.by_class)
        return {"accuracy": self.accuracy, "interval": list(self.interval)} | found

    def details(self) -> list[list[str]]:
        many = len(self.classes) > _MANY_CLASSES
        ratings = self._ratings(self._weakest_first() if many else range(len(self.classes)))
        return class_table(self.by_class, ratings)

    def exhibits(self) -> Iterator[Exhibit]:
        text = (
            "Weakest first. Precision is how often the answer is right; recall, how much is found."
        )
        headings = list(map(title_of, self.by_class))
        yield Ratings("Classes", text, headings, self._ratings(self._weakest_first()))
        ranked, roc, precision = set(self.ranked), [], []
        for index in [x for x in self._weakest_first() if x in ranked][:_MOST_CURVES]:
            one, name = self.ranking(index), shortened(self.classes[index])
            label = f"{name}: {one.roc_area().value:.3f}"
            roc.append(Curve(label, np.r_[0, one.false_alarms], np.r_[0, one.recall]))
            label = f"{name}: {one.average_precision().value:.3f}"
            precision.append(
                Curve(label, np.r_[0, one.recall], np.r_[one.precision[0], one.precision])
            )
        which = f"the {len(roc)} weakest classes" if len(roc) < len(ranked) else "each class"
        text = f"For {which}, at every threshold, with the area under the curve."
        if ranked:
            yield Chart("ROC curves", text, ("false alarms", "recall"), roc, diagonal=True)
            yield Chart("Precision and recall", text, ("recall", "precision"), precision)

    def _weakest_first(self) -> list[int]:
        """Classes with no samples come last."""
        return list(np.lexsort((self.f1, self.support == 0)).tolist())

    def _ratings(self, indices: Iterable[int]) -> list[tuple[object, list[Score], int]]:
        scores = self.by_class.values()
        return [(self.classes[x], [one[x] for one in scores], self.support[x]) for x in indices]


def with_classes(
    found: dict[str, Any], classes: Array, support: Array, by_class: Mapping[str, list[Score]]
) -> dict[str, Any]:
    """An evaluation's `as_dict`, with a list for each score of the classes."""
    found["intervals"] |= {name: [x.interval for x in one] for name, one in by_class.items()}
    values = {name: [x.value for x in one] for name, one in by_class.items()}
    return found | {"classes": classes.tolist(), "support": support.tolist()} | values


def class_table(
    names: Iterable[str], ratings: Iterable[tuple[object, list[Score], int]]
) -> list[list[str]]:
    def cell(score: Score) -> str:
        low, high = score.interval
        return f"{score.value:.3f}" + f" ({low:.2f}–{high:.2f})" * (low < high)

    rows = ([str(name), str(count), *map(cell, scores)] for name, scores, count in ratings)
    return [["class", "count", *map(title_of, names)], *rows]


def title_of(score: str) -> str:
    return _TITLES.get(score, score.replace("_", " "))
