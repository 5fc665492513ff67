"""Numbers for each sample, in the shape of the outputs. The last axis has their *columns*."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from convolt import graph, nn
from convolt.errors import flag, invalid, not_negative, number, positive
from convolt.graph import Array, Shape, Value
from convolt.nn.registry import each, optional
from convolt.tasks import intervals
from convolt.tasks.evaluation import Evaluation
from convolt.tasks.exhibits import Answer, Exhibit, Gallery, Ratings, Scatter
from convolt.tasks.intervals import Score
from convolt.tasks.labels import Label
from convolt.tasks.predictions import Prediction
from convolt.tasks.targets import Measurements
from convolt.tasks.task import Task, numbers

COVERAGE = 0.9
"""The share of new samples whose true value lies in the interval of their prediction."""
_MOST_PLOTS, _MOST_ROWS, _MISTAKES = 6, 20, 12


@dataclass(frozen=True, eq=False)
class Measured(Prediction):
    heading = f"value ± {COVERAGE:.0%} margin"

    values: dict[Label, float]
    margins: dict[Label, float]
    """Empty if the model was not calibrated."""

    @property
    def intervals(self) -> dict[Label, tuple[float, float]]:
        return {x: (self.values[x] - far, self.values[x] + far) for x, far in self.margins.items()}

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | {"values": self.values, "intervals": self.intervals or None}

    def cells(self) -> dict[str, object]:
        found: dict[str, object] = {str(name): value for name, value in self.values.items()}
        for name, (low, high) in self.intervals.items():
            found |= {f"{name}_low": low, f"{name}_high": high}
        return found

    def lines(self) -> list[tuple[str, Label]]:
        margins = {name: f" ± {margin:.3g}" for name, margin in self.margins.items()}
        return [(f"{value:.5g}{margins.get(x, '')}", x) for x, value in self.values.items()]


@dataclass(frozen=True)
class Regression(Task):
    """It also serves any model whose outputs no other task can read, such as a trunk."""

    name = "regression"
    usual_loss = nn.MeanSquaredError()
    learns_from = Measurements
    gives = Measured
    answers_name = "output"
    loss_growth = 1e12  # Errors are squared.
    measures = True

    _: KW_ONLY
    standardises: bool = False
    """Whether the first `fit` is to settle `mean` and `std`."""
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    """The answers are `outputs * std + mean`. Each is one number, or one for each column."""
    margins: tuple[float, ...] | None = None
    """How far each column's interval reaches to either side."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(standardises=flag, mean=each(number), std=each(positive))
        self.check(margins=optional(each(not_negative)))
        for name in ("mean", "std", "margins"):
            if (given := getattr(self, name)) is not None and len(given) not in (1, self.shape[-1]):
                raise invalid(f"Regression: {name}", given, "a number for each column")

    @classmethod
    def suits(cls, loss: nn.Loss, shape: Shape) -> bool:
        return True

    @classmethod
    def asked_for(cls, loss: nn.Loss, shape: Shape) -> Self:
        return cls(loss, shape, standardises=True)

    @property
    def classes(self) -> None:
        return None

    @property
    def names(self) -> list[Label]:
        return super().names if self.size == self.shape[-1] else list(range(self.shape[-1]))

    def settled(self, y: ArrayLike) -> Self:
        if not self.standardises:
            return replace(self, margins=None)
        table = numbers(y, self.shape, np.float64).reshape(-1, self.shape[-1])
        mean, std = table.mean(axis=0), np.where(np.ptp(table, axis=0), table.std(axis=0), 1)
        return replace(self, standardises=False, mean=tuple(mean), std=tuple(std), margins=None)

    def encode(self, y: ArrayLike) -> Array:
        if self._is_plain:
            return super().encode(y)
        return super().encode((numbers(y, self.shape, np.float64) - self.mean) / self.std)

    def tallies(self, outputs: Value, targets: Value) -> dict[str, Value]:
        if self._is_plain:
            return {}
        errors = abs(outputs - targets) * graph.constant(self.std)
        return {"mean_absolute_error": graph.reduce_mean(errors, range(1, errors.ndim))}

    def answers(self, outputs: Value) -> Value:
        if self._is_plain:
            return outputs
        return outputs * graph.constant(self.std) + graph.constant(self.mean)

    @property
    def metadata(self) -> dict[str, Any]:
        given = {"columns": self.labels, "margins": self.margins}
        return {key: value for key, value in given.items() if value}

    def decode(self, outputs: Array) -> Array:
        return outputs if self._is_plain else outputs * np.array(self.std) + self.mean

    def interval(self, predictions: Array) -> tuple[Array, Array]:
        """The low and the high ends of the intervals of what `predict` gave."""
        if self.margins is None:
            raise ValueError("the model has no intervals: calibrate it on 9 or more new samples")
        return predictions - self.margins, predictions + self.margins

    def prediction(self, path: str, unfamiliar: bool | None, answers: Array, **_: Any) -> Measured:
        values = dict(zip(self.names, answers.ravel().tolist(), strict=True))
        margins = dict(zip(self.names, self.margins or (), strict=False))
        return Measured(path, unfamiliar, values, margins)

    def calibrated(self, outputs: Array, targets: Array, groups: Array | None, **aim: Any) -> Self:
        """Split conformal prediction: a new error is as likely to have any rank among these."""
        self.require_aim(targets, groups, **aim)
        errors = np.abs(outputs - targets).reshape(-1, self.shape[-1]) * self.std
        count = len(outputs if groups is None else np.unique(groups))
        if len(outputs) + 1 < round(1 / (1 - COVERAGE)):
            return replace(self, margins=None)
        level = min(COVERAGE * (count + 1) / count, 1)
        return replace(self, margins=tuple(np.quantile(errors, level, 0, method="inverted_cdf")))

    @property
    def calibration_note(self) -> str:
        if self.margins is None:
            return "Too few pictures were held back to give each answer an interval."
        pairs = zip(self.names[:_MOST_ROWS], self.margins, strict=False)
        listed = ", ".join(f"± {margin:.3g} of {name}" for name, margin in pairs)
        return f"{COVERAGE:.0%} of new answers should lie within {listed}."

    def evaluation(
        self, loss: float, answers: Array, targets: Array, groups: Array | None
    ) -> RegressionEvaluation:
        truth = self.decode(targets)
        if not self._is_plain:  # Standardising in float32 leaves a true 0 slightly off.
            truth[np.abs(truth) < 1e-7 * np.abs(self.mean)] = 0
        return RegressionEvaluation(loss, answers, truth, groups, self.names, self.margins)

    @property
    def _is_plain(self) -> bool:
        return (self.mean, self.std) == ((0,), (1,))


@dataclass(frozen=True, eq=False, repr=False)
class RegressionEvaluation(Evaluation):
    """With several columns, each of `scores` is the mean over them."""

    columns: list[Label]
    margins: tuple[float, ...] | None

    accuracy = math.nan

    @cached_property
    def scores(self) -> dict[str, Score]:
        return self._scores_of(slice(None))

    @cached_property
    def by_column(self) -> list[dict[str, Score]]:
        return [self._scores_of(slice(x, x + 1)) for x in range(len(self.columns))]

    @property
    def mean_absolute_error(self) -> float:
        return self.scores["mean_absolute_error"].value

    @property
    def r2(self) -> float:
        """The share of the truth's variance that the model explains. NaN if there is none."""
        return self.scores["r2"].value if "r2" in self.scores else math.nan

    @property
    def coverage(self) -> float | None:
        """The share of true values that lie in their intervals, if the model has those."""
        if self.margins is None:
            return None
        return float(np.mean(np.abs(self.answers - self.truth) <= self.margins))

    def as_dict(self) -> dict[str, Any]:
        columns = {
            str(column): {name: score.value for name, score in scores.items()}
            for column, scores in zip(self.columns, self.by_column, strict=True)
        }
        return {"r2": None} | super().as_dict() | {"columns": columns, "coverage": self.coverage}

    def details(self) -> list[list[str]]:
        if not 1 < len(self.columns) <= _MOST_ROWS:
            return []
        rows = (
            [str(name), *(x.text() for x in scores), *[""] * (3 - len(scores))]
            for name, scores, _ in self._ratings()
        )
        return [["column", "mean absolute error", "of the mean", "R²"], *rows]

    def exhibits(self) -> Iterator[Exhibit]:
        if self.truth[0].size > len(self.columns):
            return  # These are maps, and no measurements.
        said, true = (x.reshape(self.count, -1) for x in (self.answers, self.truth))
        if len(self.columns) > 1:
            text = "The mean absolute error, beside that of always answering the mean."
            yield Ratings("Columns", text, ["error", "of the mean", "R²"], self._ratings())
        for index, name in enumerate(self.columns[:_MOST_PLOTS]):
            margin = self.margins[index] if self.margins else 0
            text = "On the diagonal, the answer is exact."
            if margin:
                inside = np.mean(abs(said - true)[:, index] <= margin)
                text += f" The band is the interval, ± {margin:.3g}, and holds {inside:.0%}."
            title = f"Predicted against true: {name}"
            yield Scatter(title, text, true[:, index], said[:, index], margin)

        errors = np.abs(said - true) / np.where(np.ptp(true, axis=0), true.std(axis=0), 1)
        examples = []
        for row in self.one_of_each_group(np.argsort(-errors.max(axis=1)))[:_MISTAKES]:
            index = errors[row].argmax()
            name, given, wanted = self.columns[index], said[row, index], true[row, index]
            answers = Answer("answer", f"{given:.5g}", name, index), Answer("true", f"{wanted:.5g}")
            examples.append((row, answers))
        yield Gallery("Largest errors", "Red marks what raises the answer.", examples)

    def _ratings(self) -> list[tuple[object, list[Score], int]]:
        rows = []
        for name, scores in zip(self.columns, self.by_column, strict=True):
            error, *explained = scores.values()
            fixed = Score.exact(error.baseline or 0, is_share=False)
            rows.append((name, [error, fixed, *explained], self.count))
        return list(rows)

    def _scores_of(self, columns: slice) -> dict[str, Score]:
        shape = self.count, -1, len(self.columns)
        said, true = (x.reshape(shape)[..., columns] for x in (self.answers, self.truth))
        errors, spread = said - true, true - true.mean(axis=(0, 1), dtype=np.float64)
        error = intervals.mean(np.abs(errors).mean(axis=(1, 2)), self.groups)
        found = {"mean_absolute_error": error._replace(baseline=float(np.abs(spread).mean()))}
        if (varied := np.ptp(true, axis=(0, 1)) > 0).any():
            missed, whole = (
                np.square(x[..., varied], dtype=float).sum(1) for x in (errors, spread)
            )
            shares, influences = intervals.ratios(missed, whole)
            value = 1 - float(shares.mean())
            r2 = intervals.around(value, influences.mean(axis=1), self.groups, -math.inf, 1)
            found["r2"] = r2._replace(baseline=0.0, is_share=False)
        return found
