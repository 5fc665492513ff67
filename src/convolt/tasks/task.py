"""What every task does, between users' targets and a network's outputs."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from PIL import Image

from convolt import graph, nn
from convolt.errors import invalid, not_negative, real_array, whole
from convolt.graph import Array, Shape, Value
from convolt.nn.registry import Component, each, instance, optional
from convolt.tasks.evaluation import Evaluation
from convolt.tasks.labels import Label, require_rows
from convolt.tasks.predictions import Prediction, Ranked
from convolt.tasks.targets import Targets

Blocks: TypeAlias = Iterable[tuple[tuple[slice, slice], Array]]
"""The outputs for one picture, in pieces: each with the rows and columns that it covers."""


@dataclass(frozen=True)
class Task(Component):
    """The meaning of one output of a model. It is saved with the model.

    *Outputs* are what the network gives, *answers* what they stand for, such as probabilities,
    and *targets* the table that `encode` makes of a user's `y`.
    """

    name: ClassVar[str]
    usual_loss: ClassVar[nn.Loss]
    learns_from: ClassVar[type[Targets]]
    """The kind of target that is read from a data set for it."""
    gives: ClassVar[type[Prediction]] = Ranked
    """The kind of `prediction` that it makes."""
    answers_name: ClassVar[str] = "probabilities"
    loss_growth: ClassVar[float] = 1e5
    """By how much the loss may outgrow the first step's before training counts as diverging."""
    measures: ClassVar[bool] = False
    """Whether answers are quantities, which zooming into a picture or cutting it may change."""
    has_rivals: ClassVar[bool] = False
    """Whether the outputs compete, so that only their differences matter."""

    loss: nn.Loss
    shape: Shape
    """Of the output, for one sample."""
    _: KW_ONLY
    labels: tuple[Label | None, ...] | None = None
    """The label of each output, once it is settled. Spare outputs come last, and have None."""
    weight: float = 1.0
    """Its loss's factor, in a model with several outputs."""

    def __post_init__(self) -> None:
        self.check(loss=instance(nn.Loss), shape=each(whole), weight=not_negative)
        self.check(labels=optional(self._checked_labels))
        if not self.suits(self.loss, self.shape):
            raise invalid("the loss", str(self.loss), f"one for {self.name}")

    @classmethod
    @abstractmethod
    def suits(cls, loss: nn.Loss, shape: Shape) -> bool:
        """Whether this loss and this shape of outputs can serve the task."""

    @classmethod
    def asked_for(cls, loss: nn.Loss, shape: Shape) -> Self:
        """The task of someone who names it, and not only its loss."""
        return cls(loss, shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def label_count(self) -> int:
        return self.size

    @property
    def names(self) -> list[Label]:
        """The label of each answer: its index, until labels are settled."""
        return [x for x in self.labels or range(self.label_count) if x is not None]

    @property
    def classes(self) -> Array | None:
        """`names`, if they are those of classes."""
        return np.array(self.names)

    @property
    def is_spatial(self) -> bool:
        """Whether targets have rows and columns, which must move with their pictures."""
        return len(self.shape) == 3

    # Targets

    def settled(self, y: ArrayLike) -> Self:
        """The task as a `fit` on these targets leaves it, before any calibration."""
        return self

    def encode(self, y: ArrayLike) -> Array:
        """Check a user's targets, and give them as a table with a row for each sample."""
        self.loss.require_outputs(self.shape)
        return numbers(y, self.shape)

    def strata(self, targets: Array) -> Array | None:
        """A number for each sample, whose shares a split should keep on both sides."""
        return None

    def sample_weights(self, class_weights: Any, targets: Array, rows: Array) -> Array:
        """A factor of the loss for each target. `rows` are those that will be trained on."""
        raise ValueError("fit: class_weights are for models that give each sample one class")

    # The graph

    def tallies(self, outputs: Value, targets: Value) -> dict[str, Value]:
        """Counts for each sample, which training adds up for the scores of an epoch."""
        return {}

    def scores(self, means: Mapping[str, Any]) -> dict[str, float]:
        """The scores of an epoch, from the mean of each tally."""
        return dict(means)

    @abstractmethod
    def answers(self, outputs: Value) -> Value: ...

    def exported(self, outputs: Value) -> dict[str, Value]:
        """The outputs of an ONNX file."""
        return {self.answers_name: self.answers(outputs)}

    # Results

    @property
    def metadata(self) -> dict[str, Any]:
        """What an ONNX file says about its outputs, as JSON values."""
        return {} if self.classes is None else {"classes": self.classes.tolist()}

    @abstractmethod
    def decode(self, outputs: Array) -> Array:
        """What `predict` gives."""

    def ranked(self, answers: Array) -> Array:
        """For each sample, the indices of `classes` from the model's answer down."""
        return np.argsort(-answers, kind="stable")

    def prediction(
        self, path: str, unfamiliar: bool | None, answers: Array, **asked: Any
    ) -> Prediction:
        """What is said of one picture file, from its answers."""
        return self.ranking(path, unfamiliar, answers, **asked)

    def ranking(
        self, path: str, unfamiliar: bool | None, answers: Array, top: int, min_confidence: float
    ) -> Ranked:
        names, order = self.names, self.ranked(answers[None])[0, :top]
        best = [(names[index], float(answers[index])) for index in order]
        return Ranked(path, unfamiliar, best, best[0][1] < min_confidence)

    def require_aim(self, y: ArrayLike, groups: Array | None, **aim: Any) -> None:
        """Refuse, before training, an aim that these held-back targets could not calibrate for."""
        if aim:
            raise ValueError(f"a recall or a false-alarm rate is not for {self.name}")

    def calibrated(self, outputs: Array, targets: Array, groups: Array | None, **aim: Any) -> Self:
        """The task with what it can learn from held-back outputs: itself, if that is nothing."""
        return self

    @property
    def calibration_note(self) -> str:
        """What `calibrated` decided, if that is worth telling."""
        return ""

    @abstractmethod
    def evaluation(
        self, loss: float, answers: Array, targets: Array, groups: Array | None
    ) -> Evaluation: ...

    def _checked_labels(self, what: str, value: Iterable[Any]) -> tuple[Label | None, ...]:
        given = list(value)
        labels = np.array([label for label in given if label is not None])
        spare = given[len(labels) :]
        distinct = labels.dtype.kind in "biuU" and labels.shape == np.unique(labels).shape
        if not distinct or len(given) != self.label_count or any(x is not None for x in spare):
            expected = f"{self.label_count} different integers or strings, one for each output"
            raise invalid("Model: classes", given, expected)
        return (*labels.tolist(), *spare)


@dataclass(frozen=True)
class PixelTask(Task):
    """A task that answers for each pixel, and so takes a picture of any size a piece at a time.

    `decode` and `probabilities` take any such piece.
    """

    @property
    @abstractmethod
    def colours(self) -> Array:
        """256 rows of RGB, in which to show the answers."""

    @abstractmethod
    def probabilities(self, outputs: Array) -> Array: ...

    @abstractmethod
    def prediction_of(self, path: str, size: Shape, blocks: Blocks) -> Prediction: ...

    @abstractmethod
    def image(self, prediction: Any) -> Image.Image:
        """What `prediction_of` gave, to be saved."""

    @abstractmethod
    def evaluation_of(self, pictures: Iterable[tuple[Array, Blocks]]) -> Evaluation:
        """From each picture's target, as users give it, and its outputs."""


def numbers(y: ArrayLike, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
    """Finite numbers in the shape of the outputs. Only axes of length 1 may differ."""
    array = real_array("y", y)
    given, wanted = ([size for size in sizes if size != 1] for sizes in (array.shape[1:], shape))
    if not array.ndim or given != wanted:
        raise ValueError(
            f"the targets have shape {array.shape}, but the model gives {shape} for each sample"
        )
    with np.errstate(over="ignore"):
        table = np.require(array.reshape(len(array), *shape), dtype, ("C", "A"))
    require_rows(np.isfinite(table), "is NaN or infinite")
    return table


def shares(y: ArrayLike, shape: Shape) -> Array:
    table = numbers(y, shape)
    require_rows((table >= 0) & (table <= 1), "is not between 0 and 1")
    return table


def argmax(scores: Value) -> Value:
    """The place of the first maximum along the last axis."""
    count, is_less = scores.shape[-1], scores < graph.reduce_max(scores, -1, keepdims=True)
    return -graph.reduce_max(graph.where(is_less, -count, graph.constant(-np.arange(count))), -1)
