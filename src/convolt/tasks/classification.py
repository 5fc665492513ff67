"""One class for each sample."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from convolt import graph, nn
from convolt.errors import choice, invalid, not_negative, positive, suggestion, whole
from convolt.graph import Array, Shape, Value
from convolt.nn.layers import flatten
from convolt.nn.registry import instance, optional
from convolt.tasks import intervals
from convolt.tasks.calibration import best_temperature
from convolt.tasks.curves import Ranking, reliability
from convolt.tasks.evaluation import ClassEvaluation
from convolt.tasks.exhibits import Answer, Chart, Confusion, Curve, Exhibit, Gallery
from convolt.tasks.intervals import Score
from convolt.tasks.labels import clean, require_rows
from convolt.tasks.targets import Labels
from convolt.tasks.task import Task, argmax, shares
from convolt.tasks.thresholds import Aim, Threshold

_MISTAKES, _SUCCESSES = 20, 10


@dataclass(frozen=True)
class Classification(Task):
    """Targets are an int32 index for each sample, or float32 rows for one-hot or soft labels."""

    name = "classification"
    usual_loss = nn.CrossEntropy()
    learns_from = Labels
    has_rivals = True

    _: KW_ONLY
    temperature: float = 1.0
    """What logits are divided by for probabilities."""
    threshold: Threshold | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(temperature=positive, threshold=optional(instance(Threshold)))
        if self.threshold and len(self.classes) != 2:
            raise ValueError(f"a threshold is for two classes, not for {len(self.classes)}")

    @classmethod
    def suits(cls, loss: nn.Loss, shape: Shape) -> bool:
        return isinstance(loss, nn.ClassLoss) and loss.suits(shape)

    @property
    def classes(self) -> Array:
        return np.asarray(super().classes)

    @property
    def is_spatial(self) -> bool:
        return False

    def settled(self, y: ArrayLike) -> Self:
        """Labels are the outputs' indices, or else are given to the outputs in sorted order."""
        fresh, count = replace(self, temperature=1.0, threshold=None), self.size
        if self.labels:
            return fresh
        found = [] if _has_rows(y) else np.unique(clean(y)).tolist()
        strays = [label for label in found if type(label) is not int or label not in range(count)]
        if not strays:
            return replace(fresh, labels=tuple(range(count)))
        # Too few integers that count from 0 are indices with a mistake among them, not names.
        mistaken = len(found) < count and type(strays[0]) is int and 0 in found
        if mistaken or not 2 <= len(found) <= count:
            raise ValueError(
                f"the label {strays[-1]!r} is out of range: the model has {count} outputs, so "
                f"labels must be from 0 to {count - 1}, or else name its {count} classes; these "
                f"are {len(found)}, from {found[0]!r} to {found[-1]!r}: {reprlib.repr(found)}"
            )
        return replace(fresh, labels=(*found, *[None] * (count - len(found))))

    def encode(self, y: ArrayLike) -> Array:
        classes = self.classes.tolist()
        if _has_rows(y):
            table, spare = shares(y, (len(classes),)), self.size - len(classes)
            advice = 'for several labels a picture, use loss="binary_cross_entropy"'
            require_rows(abs(table.sum(axis=1) - 1) < 0.02, f"does not add up to 1; {advice}")
            return np.pad(table, ((0, 0), (0, spare))) if spare else table
        given = clean(y)
        if given.dtype.kind in "iu" and all(type(x) is str and not x.isdigit() for x in classes):
            classes = list(range(len(classes)))  # Integers can then only be indices.
        indices, found = {label: index for index, label in enumerate(classes)}, np.unique(given)
        if unknown := [label for label in found.tolist() if label not in indices]:
            raise ValueError(
                f"the label {unknown[0]!r} is not among the model's {len(classes)} classes: "
                f"{reprlib.repr(classes)}"
            )
        places = np.searchsorted(found, given)  # For millions, quicker than `return_inverse`.
        return np.array([indices[label] for label in found.tolist()], np.int32)[places]

    def strata(self, targets: Array) -> Array:
        return targets if targets.ndim == 1 else targets.argmax(axis=1)

    def sample_weights(self, class_weights: Any, targets: Array, rows: Array) -> Array:
        classes, what = self.classes.tolist(), "fit: class_weights"
        if isinstance(class_weights, str):
            choice(what, class_weights, ["balanced"])
            counts = np.bincount(self.strata(targets)[rows], minlength=len(classes))
            even = np.float32(len(rows) / np.count_nonzero(counts))
            class_weights = even / counts.clip(1).astype(np.float32)
        if not isinstance(class_weights, Mapping):
            if np.shape(class_weights) != (len(classes),):
                raise invalid(what, class_weights, "a number for each class")
            class_weights = dict(zip(classes, class_weights, strict=True))
        if unknown := [label for label in class_weights if label not in classes]:
            near = suggestion(unknown[0], map(str, classes))
            raise ValueError(f"{what} names {unknown[0]!r}, which is no class{near}")
        factor = partial(not_negative, "fit: a class weight")
        factors = np.array([factor(class_weights.get(label, 1)) for label in classes], np.float32)
        return factors[targets] if targets.ndim == 1 else targets[:, : len(classes)] @ factors

    def tallies(self, outputs: Value, targets: Value) -> dict[str, Value]:
        truth = graph.cast(targets, "float32") if targets.ndim == 1 else argmax(targets)
        return {"accuracy": graph.equal(argmax(self._logits(outputs)), truth)}

    def answers(self, outputs: Value) -> Value:
        return nn.softmax(self._logits(outputs) / self.temperature)

    def exported(self, outputs: Value) -> dict[str, Value]:
        found = super().exported(outputs)
        return found | ({"class": self.threshold.graph(*found.values())} if self.threshold else {})

    @property
    def metadata(self) -> dict[str, Any]:
        return super().metadata | ({"threshold": vars(self.threshold)} if self.threshold else {})

    def decode(self, outputs: Array) -> Array:
        logits = self._columns(outputs)
        if self.threshold:
            return np.asarray(self.classes[self.threshold.decide(self._two_way(logits))])
        return np.asarray(self.classes[logits.argmax(axis=1)])

    def ranked(self, answers: Array) -> Array:
        if not self.threshold:
            return super().ranked(answers)
        return np.stack([first := self.threshold.decide(answers), 1 - first], axis=1)

    def require_aim(self, y: ArrayLike, groups: Array | None, **aim: Any) -> None:
        Aim(**aim).positive_index(self.classes, self.strata(self.encode(y)), groups)

    def calibrated(self, outputs: Array, targets: Array, groups: Array | None, **aim: Any) -> Self:
        logits, truth = self._columns(outputs), self.strata(targets)
        count = len(truth if groups is None else np.unique(groups))
        warmed = replace(self, temperature=best_temperature(logits, truth, count), threshold=None)
        if not (wish := Aim(**aim)):
            return warmed
        threshold = wish.threshold(self.classes, warmed._two_way(logits), truth, groups)
        return replace(warmed, threshold=threshold)

    @property
    def calibration_note(self) -> str:
        if not (line := self.threshold):
            return ""
        label = self.names[line.positive]
        return f"The answer is {label} wherever it has {line.probability:.1%} or more."

    def evaluation(
        self, loss: float, answers: Array, targets: Array, groups: Array | None
    ) -> ClassificationEvaluation:
        truth, classes = self.strata(targets), self.classes
        return ClassificationEvaluation(loss, answers, truth, groups, classes, self.threshold)

    def _logits(self, outputs: Value) -> Value:
        """Without the spare outputs."""
        count = len(self.classes)
        return (
            graph.narrow(flatten(outputs), 1, 0, count) if count < self.size else flatten(outputs)
        )

    def _columns(self, outputs: Array) -> Array:
        return outputs.reshape(-1, self.size)[:, : len(self.classes)]

    def _two_way(self, logits: Array) -> Array:
        """The probabilities of two classes."""
        return np.asarray(np.exp(-np.logaddexp(0, (logits[:, ::-1] - logits) / self.temperature)))


@dataclass(frozen=True, eq=False, repr=False)
class ClassificationEvaluation(ClassEvaluation):
    """`truth` and `predicted` are an index into `classes` for each sample."""

    threshold: Threshold | None = None

    @cached_property
    def predicted(self) -> Array:
        return self.threshold.decide(self.answers) if self.threshold else self.answers.argmax(1)

    def members(self, decisions: Array, index: int) -> Array:
        return np.asarray(decisions == index)

    @cached_property
    def scores(self) -> dict[str, Score]:
        present = int(np.count_nonzero(self.support))
        right, weights = self.predicted == self.truth, 1 / (present * self.support[self.truth])
        influences = (right - self.recall[self.truth]) * weights
        balanced = intervals.share(
            self.balanced_accuracy, influences, weights, self.groups, self.is_thin
        )
        found = {
            "accuracy": Score(self.accuracy, self.interval, int(self.support.max()) / self.count),
            "balanced_accuracy": balanced._replace(baseline=1 / present),
        }
        if self.ranked:
            found["auc"] = self.mean_area(Ranking.roc_area, 0.5)
            found["mean_average_precision"] = self.mean_area(Ranking.average_precision, 1 / present)
        return found

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have samples."""
        return float(self.recall[self.support > 0].mean())

    @property
    def auc(self) -> float:
        """The mean area under each class's ROC curve. NaN if all samples are of one class."""
        return self.scores["auc"].value if self.ranked else math.nan

    def top_k(self, k: int) -> float:
        """The share of samples whose class is among the k likeliest. Earlier classes win ties."""
        own = np.take_along_axis(self.answers, self.truth[:, None], axis=1)
        earlier = np.arange(len(self.classes)) < self.truth[:, None]
        ahead = np.where(earlier, self.answers >= own, self.answers > own)
        return float(np.mean(ahead.sum(axis=1) < whole("top_k: k", k)))

    @cached_property
    def confusion(self) -> Array:
        """Counts, with a row for each true class and a column for each predicted one."""
        size = len(self.classes)
        pairs = self.truth.astype(np.int64) * size + self.predicted
        return np.bincount(pairs, minlength=size * size).reshape(size, size)

    def as_dict(self) -> dict[str, Any]:
        return {"auc": None} | super().as_dict() | {"confusion": self.confusion.tolist()}

    def exhibits(self) -> Iterator[Exhibit]:
        yield Confusion(self.classes.tolist(), self.confusion)
        yield from super().exhibits()
        confidence = self.answers[np.arange(self.count), self.predicted]
        curve = Curve("", *reliability(confidence, self.predicted == self.truth))
        text = "On the diagonal, answers given with 80% are right 80% of the time."
        yield Chart("Reliability", text, ("probability", "share right"), [curve], diagonal=True)

        order = np.argsort(-confidence, kind="stable")
        wrong, right = (order[(self.truth == self.predicted)[order] == x] for x in (False, True))
        wrong = self.one_of_each_group(wrong)
        text = (
            "Check these for wrong labels. Each is shown as the model saw it, then with the "
            "evidence for the answer and for the label. A group shows only one."
        )
        text = text if len(wrong) else "The model made no mistakes on these pictures."
        yield Gallery("Most confident mistakes", text, list(map(self._example, wrong[:_MISTAKES])))
        right = right[np.argsort(self.truth[right], kind="stable")]
        turn = np.arange(len(right)) - np.searchsorted(self.truth[right], self.truth[right])
        examples = list(map(self._example, right[np.argsort(turn, kind="stable")][:_SUCCESSES]))
        text = (
            "Red marks the evidence (Grad-CAM). It should lie on the object, not on the background."
        )
        yield Gallery("Right answers", text, examples)

    def _example(self, row: int) -> tuple[int, list[Answer]]:
        roles = {self.predicted[row]: "answer"}
        roles.setdefault(self.truth[row], "label")
        return row, [
            Answer(role, self.classes[x], f"{self.answers[row, x]:.1%}", x)
            for x, role in roles.items()
        ]


def _has_rows(y: ArrayLike) -> bool:
    """Whether labels are one-hot or soft rows."""
    if not (array := np.asarray(y)).ndim:
        raise ValueError(f"labels must be a list or an array, not {reprlib.repr(array.item())}")
    return math.prod(array.shape[1:]) != 1
