"""Any number of labels for each sample: each output is the logit of a yes or no."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from convolt import graph, nn
from convolt.graph import Array, Shape, Value
from convolt.tasks.curves import Ranking
from convolt.tasks.evaluation import ClassEvaluation
from convolt.tasks.intervals import Score
from convolt.tasks.targets import Tags
from convolt.tasks.task import Task, shares


@dataclass(frozen=True)
class Multilabel(Task):
    name = "multilabel"
    usual_loss = nn.BinaryCrossEntropy()
    learns_from = Tags

    @classmethod
    def suits(cls, loss: nn.Loss, shape: Shape) -> bool:
        return isinstance(loss, nn.BinaryCrossEntropy)

    def encode(self, y: ArrayLike) -> Array:
        return shares(y, self.shape)

    def tallies(self, outputs: Value, targets: Value) -> dict[str, Value]:
        right = graph.equal(outputs > 0, targets > 0.5)
        return {"accuracy": graph.reduce_sum(right, range(1, right.ndim))}

    def scores(self, means: Mapping[str, Any]) -> dict[str, float]:
        return {"accuracy": means["accuracy"] / self.size}

    def answers(self, outputs: Value) -> Value:
        return nn.activate("sigmoid", outputs)

    def decode(self, outputs: Array) -> Array:
        return (outputs > 0).astype(int)

    def evaluation(
        self, loss: float, answers: Array, targets: Array, groups: Array | None
    ) -> MultilabelEvaluation:
        answers, truth = (x.reshape(len(targets), -1) for x in (answers, targets > 0.5))
        return MultilabelEvaluation(loss, answers, truth, groups, np.asarray(self.classes))


class MultilabelEvaluation(ClassEvaluation):
    """`truth` and `predicted` are a row of yes and no for each sample. Accuracy counts each."""

    @cached_property
    def predicted(self) -> Array:
        return self.answers > 0.5

    def members(self, decisions: Array, index: int) -> Array:
        return decisions[:, index]

    @cached_property
    def scores(self) -> dict[str, Score]:
        shares, found = self.support / self.count, {}
        if ranked := self.ranked:
            baseline = float(shares[ranked].mean())
            found["mean_average_precision"] = self.mean_area(Ranking.average_precision, baseline)
        commonest = float(np.maximum(shares, 1 - shares).mean())
        return found | {"accuracy": Score(self.accuracy, self.interval, commonest)}
