"""Numbers for each sample, in the shape of the outputs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convolt import nn
from convolt.graph import Array, Shape, Value
from convolt.tasks import intervals
from convolt.tasks.evaluation import Evaluation
from convolt.tasks.intervals import Score
from convolt.tasks.targets import Measurements
from convolt.tasks.task import Task


@dataclass(frozen=True)
class Regression(Task):
    """It also serves any model whose outputs no other task can read, such as a trunk."""

    name = "regression"
    usual_loss = nn.MeanSquaredError()
    learns_from = Measurements
    answers_name = "output"
    loss_growth = 1e12  # Errors are squared.

    @classmethod
    def suits(cls, loss: nn.Loss, shape: Shape) -> bool:
        return True

    @property
    def classes(self) -> None:
        return None

    def answers(self, outputs: Value) -> Value:
        return outputs

    def decode(self, outputs: Array) -> Array:
        return outputs

    def evaluation(
        self, loss: float, answers: Array, targets: Array, groups: Array | None
    ) -> RegressionEvaluation:
        return RegressionEvaluation(loss, answers, targets, groups)


class RegressionEvaluation(Evaluation):
    accuracy = math.nan

    @cached_property
    def scores(self) -> dict[str, Score]:
        errors = np.abs(self.answers - self.truth).reshape(self.count, -1).mean(axis=1)
        spread = float(np.abs(self.truth - self.truth.mean(axis=0)).mean())
        return {
            "mean_absolute_error": intervals.mean(errors, self.groups)._replace(baseline=spread)
        }

    @property
    def mean_absolute_error(self) -> float:
        return self.scores["mean_absolute_error"].value
