"""Any number of labels for each sample: each output is the logit of a yes or no."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from convolt import graph, nn
from convolt.errors import invalid, number
from convolt.graph import Array, Shape, Value
from convolt.nn.registry import each, optional
from convolt.tasks import intervals
from convolt.tasks.curves import Ranking, mean_area
from convolt.tasks.evaluation import ClassEvaluation
from convolt.tasks.exhibits import Answer, Exhibit, Gallery
from convolt.tasks.intervals import Score
from convolt.tasks.labels import Label
from convolt.tasks.predictions import UNSURE, Ranked
from convolt.tasks.targets import COLUMN_PREFIX, Tags
from convolt.tasks.task import Task, shares

_PRIOR_SAMPLES = 5
"""With so many samples of a label, its threshold goes halfway from the common one to its own."""
_FARTHEST_LOGIT = 15
_MISTAKES = 10


@dataclass(frozen=True, eq=False)
class Tagged(Ranked):
    sure_enough = 0  # The thresholds decide.

    probabilities: dict[Label, float]
    found: list[Label]
    """The labels that pass their thresholds, likeliest first."""

    @property
    def labels(self) -> list[Label]:
        return self.found

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | {"labels": self.found, "probabilities": self.probabilities}

    def cells(self) -> dict[str, object]:
        own = {f"{COLUMN_PREFIX}{x}": round(share, 6) for x, share in self.probabilities.items()}
        return super().cells() | {"labels": "|".join(map(str, self.found))} | own

    def lines(self) -> list[tuple[str, Label]]:
        """Labels that are only shown because the top few were asked for are in brackets."""
        others = [x for x, _ in self.top if x not in self.found] if len(self.top) > 1 else []
        names: dict[Label, Label] = {x: x for x in self.found} | {x: f"({x})" for x in others}
        shown = [(f"{self.probabilities[x]:.1%}", name) for x, name in names.items()]
        return [("", UNSURE)] if self.unsure else shown or [("", "(none)")]


@dataclass(frozen=True)
class Multilabel(Task):
    """In outputs that have rows and columns, each pixel is a sample and each channel a label."""

    name = "multilabel"
    usual_loss = nn.BinaryCrossEntropy()
    learns_from = Tags
    gives = Tagged

    _: KW_ONLY
    thresholds: tuple[float, ...] | None = None
    """The probability above which each label is given. Without them, it is a half."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(thresholds=optional(each(partial(number, above=0, below=1))))
        if self.thresholds is not None and len(self.thresholds) != self.shape[-1]:
            raise invalid("Multilabel: thresholds", self.thresholds, "a number for each label")

    @classmethod
    def suits(cls, loss: nn.Loss, shape: Shape) -> bool:
        return isinstance(loss, nn.BinaryCrossEntropy)

    def settled(self, y: ArrayLike) -> Self:
        return replace(self, thresholds=None)

    def encode(self, y: ArrayLike) -> Array:
        return shares(y, self.shape)

    def tallies(self, outputs: Value, targets: Value) -> dict[str, Value]:
        said, true = outputs > 0, targets > 0.5
        found = {"both": said * true, "either": said + true, "accuracy": graph.equal(said, true)}
        return {name: graph.reduce_sum(x, range(1, x.ndim)) for name, x in found.items()}

    def scores(self, means: Mapping[str, Any]) -> dict[str, float]:
        f1 = 2 * means["both"] / (means["either"] or 1)
        return {"micro_f1": f1, "accuracy": means["accuracy"] / self.size}

    def answers(self, outputs: Value) -> Value:
        return nn.activate("sigmoid", outputs)

    def exported(self, outputs: Value) -> dict[str, Value]:
        labels = {"labels": outputs > graph.constant(self._logits)} if self.thresholds else {}
        return super().exported(outputs) | labels

    @property
    def metadata(self) -> dict[str, Any]:
        return super().metadata | ({"thresholds": self.thresholds} if self.thresholds else {})

    def decode(self, outputs: Array) -> Array:
        return (outputs > self._logits).astype(int)

    def prediction(
        self, path: str, unfamiliar: bool | None, answers: Array, **asked: Any
    ) -> Tagged:
        ranked, passes = self.ranking(path, unfamiliar, answers, **asked), answers > self._lines
        names, order = self.names, np.argsort(-answers, kind="stable")
        probabilities = dict(zip(names, answers.tolist(), strict=True))
        found = [names[index] for index in order[passes[order]]]
        return Tagged(**vars(ranked), probabilities=probabilities, found=found)

    def calibrated(self, outputs: Array, targets: Array, groups: Array | None, **aim: Any) -> Self:
        """Each threshold has the best F1. A rare label's is drawn to one common to all."""
        self.require_aim(targets, groups, **aim)
        logits, truth = (x.reshape(-1, self.shape[-1]) for x in (outputs, targets > 0.5))

        def drawn(logits: Array, truth: Array, prior: float) -> float:
            count = min(truth.sum(), (~truth).sum())
            own = _best_cut(logits, truth) if count else prior
            return float(prior + (own - prior) * count**2 / (count**2 + _PRIOR_SAMPLES**2))

        common = drawn(logits.ravel(), truth.ravel(), 0)
        cuts = np.array([drawn(*label, common) for label in zip(logits.T, truth.T, strict=True)])
        cuts = cuts.clip(-_FARTHEST_LOGIT, _FARTHEST_LOGIT)
        return replace(self, thresholds=tuple(1 / (1 + np.exp(-cuts))))

    @property
    def calibration_note(self) -> str:
        low, high = self._lines.min(), self._lines.max()
        return (
            f"The labels' thresholds, from {low:.0%} to {high:.0%}, give the best F1 on the "
            "held-back pictures, so F1 may be a little lower on new ones."
        )

    def evaluation(
        self, loss: float, answers: Array, targets: Array, groups: Array | None
    ) -> MultilabelEvaluation:
        classes, width = np.asarray(self.classes), self.shape[-1]
        if width < self.size:
            groups = np.arange(len(targets)) if groups is None else groups
            classes, groups = np.arange(width), groups.repeat(self.size // width)
        answers, truth = (x.reshape(-1, width) for x in (answers, targets > 0.5))
        return MultilabelEvaluation(loss, answers, truth, groups, classes, self._lines)

    @property
    def _lines(self) -> Array:
        return np.array(self.thresholds or [0.5] * self.shape[-1])

    @property
    def _logits(self) -> Array:
        return np.asarray(np.log(self._lines / (1 - self._lines)))


def _best_cut(logits: Array, truth: Array) -> float:
    """The logit between two samples' above which a yes gives the best F1."""
    order = np.argsort(-logits, kind="stable")
    logits, f1 = logits[order], truth[order].cumsum() / (truth.sum() + 1 + np.arange(len(order)))
    below = np.append(logits[1:], logits[-1] - 1)
    best = np.where(logits > below, f1, 0).argmax()
    return float(logits[best] + below[best]) / 2


@dataclass(frozen=True, eq=False, repr=False)
class MultilabelEvaluation(ClassEvaluation):
    """`truth` and `predicted` are a row of yes and no for each sample.

    `accuracy` counts each of those, and so is no score: finding nothing may well get 90%.
    """

    thresholds: Array

    @cached_property
    def predicted(self) -> Array:
        return np.asarray(self.answers > self.thresholds)

    def members(self, decisions: Array, index: int) -> Array:
        return decisions[:, index]

    @cached_property
    def scores(self) -> dict[str, Score]:
        shares, found = self.support / self.count, {}
        if ranked := self.ranked:
            baseline = float(shares[ranked].mean())
            found["mean_average_precision"] = self.mean_area(Ranking.average_precision, baseline)
        seen = np.flatnonzero(self.support) if self.support.any() else slice(None)
        true, said = self.truth[:, seen], self.predicted[:, seen]
        wholes = true / 2 + said / 2
        f1, influences = intervals.ratios(true & said, wholes)
        weights = (wholes / wholes.sum(axis=0).clip(0.5)).mean(axis=1)
        score = intervals.share(f1.mean(), influences.mean(1), weights, self.groups, self.is_thin)
        always_yes = float(np.mean(2 * shares[seen] / (1 + shares[seen])))
        return found | {"mean_f1": score._replace(value=float(f1.mean()), baseline=always_yes)}

    @property
    def mean_f1(self) -> float:
        """Over the labels that have samples."""
        return self.scores["mean_f1"].value

    @cached_property
    def by_class(self) -> dict[str, list[Score]]:
        areas = [Score(0, (0, 1))] * len(self.classes)
        for index in self.ranked:
            areas[index] = mean_area([self.ranking(index).average_precision()], self.groups, False)
        lines = list(map(Score.exact, self.thresholds.tolist()))
        return {"average_precision": areas} | super().by_class | {"threshold": lines}

    @property
    def average_precision(self) -> Array:
        """Of each label: 0 if all samples have it, or none."""
        return np.array([score.value for score in self.by_class["average_precision"]])

    def exhibits(self) -> Iterator[Exhibit]:
        yield from super().exhibits()
        said, true = self.predicted, self.truth
        for title, text, wrong in (
            (
                "False alarms",
                "Labels that were given with most confidence, but wrongly.",
                said > true,
            ),
            ("Misses", "True labels that the model found least likely.", said < true),
        ):
            certainty = np.where(wrong, np.abs(self.answers - true), 0)
            rows = np.argsort(-certainty.max(axis=1), kind="stable")[: wrong.any(axis=1).sum()]
            examples = [
                self._example(x, certainty[x].argmax())
                for x in self.one_of_each_group(rows)[:_MISTAKES]
            ]
            yield Gallery(title, text if examples else "There are none.", examples)

    def _example(self, row: int, index: int) -> tuple[int, list[Answer]]:
        role = "missed" if self.truth[row, index] else "answer"
        labels = ", ".join(map(str, self.classes[self.truth[row]])) or "none"
        answer = Answer(role, self.classes[index], f"{self.answers[row, index]:.1%}", index)
        return row, [answer, Answer("labels", labels)]
