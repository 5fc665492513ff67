"""Scores of a model on labelled samples. All are taken over the whole set, never over batches."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from convolt.display.tables import Table, Tabular
from convolt.errors import whole
from convolt.graph import Array

_Z_95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Tabular):
    """The mean loss, and what follows from comparing outputs with the truth.

    A classifier's `outputs` are probabilities. Its `truth` is a class index for each sample, or a
    row of 0 and 1 where a sample may have several labels. A regression has no `classes`.
    """

    loss: float
    outputs: Array
    truth: Array
    classes: Array | None = None

    @property
    def count(self) -> int:
        return len(self.truth)

    @property
    def probabilities(self) -> Array:
        if self.classes is None:
            raise ValueError("a regression has no classes: see .loss and .mean_absolute_error")
        return self.outputs

    @cached_property
    def predicted(self) -> Array:
        """The model's answers, in the form of `truth`."""
        return self.probabilities.argmax(axis=1) if self._exclusive else self.probabilities > 0.5

    @property
    def accuracy(self) -> float:
        """The share of right answers; of several labels, each counts. NaN for a regression."""
        return math.nan if self.classes is None else float(np.mean(self.predicted == self.truth))

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% confidence interval of the accuracy."""
        share, extra = self.accuracy, _Z_95**2 / self.count
        centre = (share + extra / 2) / (1 + extra)
        radius = math.sqrt(extra * share * (1 - share) + extra**2 / 4) / (1 + extra)
        return max(centre - radius, 0.0), min(centre + radius, 1.0)

    @property
    def mean_absolute_error(self) -> float:
        return float(np.abs(self.outputs - self.truth).mean(dtype=np.float64))

    def top_k(self, k: int) -> float:
        """The share of samples whose class is among the k likeliest. Earlier classes win ties."""
        self._require_exclusive("top_k")
        k = whole("top_k: k", k)
        own = np.take_along_axis(self.outputs, self.truth[:, None], axis=1)
        earlier = np.arange(self.outputs.shape[1]) < self.truth[:, None]
        ahead = np.where(earlier, self.outputs >= own, self.outputs > own)
        return float(np.mean(ahead.sum(axis=1) < k))

    @cached_property
    def confusion(self) -> Array:
        """Counts, with a row for each true class and a column for each predicted one."""
        self._require_exclusive("confusion")
        size = self.outputs.shape[1]
        pairs = self.truth.astype(np.int64) * size + self.predicted
        return np.bincount(pairs, minlength=size * size).reshape(size, size)

    @property
    def support(self) -> Array:
        """How many samples each class has."""
        return self._count_by_class(self.truth)

    @property
    def precision(self) -> Array:
        """For each class. Like recall and F1, it is 0 where there is nothing to divide by."""
        return _ratio(self._hits, self._count_by_class(self.predicted))

    @property
    def recall(self) -> Array:
        return _ratio(self._hits, self.support)

    @property
    def f1(self) -> Array:
        return _ratio(2 * self._hits, self.support + self._count_by_class(self.predicted))

    def as_dict(self) -> dict[str, Any]:
        """The scores as plain numbers and lists, for JSON."""
        scores: dict[str, Any] = {"loss": self.loss, "count": self.count}
        if self.classes is None:
            return {**scores, "mean_absolute_error": self.mean_absolute_error}
        names = ["classes", "precision", "recall", "f1", "support"]
        if self._exclusive:
            names.append("confusion")
        arrays = {name: getattr(self, name).tolist() for name in names}
        return {"accuracy": self.accuracy, "interval": list(self.interval), **scores, **arrays}

    def table(self) -> Table:
        loss = f"loss {self.loss:.4g} on {self.count:,} samples"
        if self.classes is None:
            return Table.of([["mean absolute error"], [f"{self.mean_absolute_error:.4g}"]], loss)
        columns = zip(self.classes, self.support, self.precision, self.recall, self.f1, strict=True)
        rows = [[str(name), str(n), *(f"{x:.3f}" for x in rest)] for name, n, *rest in columns]
        low, high = self.interval
        return Table.of(
            [["class", "count", "precision", "recall", "F1"], *rows],
            f"accuracy {self.accuracy:.2%} (95% interval {low:.2%} to {high:.2%}), {loss}",
        )

    @property
    def _exclusive(self) -> bool:
        return self.classes is not None and self.truth.ndim == 1

    def _require_exclusive(self, score: str) -> None:
        if not self._exclusive:
            raise ValueError(f"{score} is for classifiers that give each sample one class")

    @property
    def _hits(self) -> Array:
        right = self.predicted == self.truth
        return self._count_by_class(self.truth[right] if self._exclusive else self.truth * right)

    def _count_by_class(self, answers: Array) -> Array:
        if self._exclusive:
            return np.bincount(answers, minlength=self.outputs.shape[1])
        return np.asarray(np.count_nonzero(answers, axis=0))


def truth_of(targets: Array, task: str) -> Array:
    """A loss's table of targets as `Evaluation.truth`."""
    if task == "regression" or targets.ndim == 1:
        return targets
    rows = targets.reshape(len(targets), -1)
    return rows.argmax(axis=1) if task == "classification" else rows > 0.5


def _ratio(part: Array, total: Array) -> Array:
    return np.asarray(part / np.maximum(total, 1))
