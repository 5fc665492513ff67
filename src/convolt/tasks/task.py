"""What every task does, between users' targets and a network's outputs."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from convolt import nn
from convolt.errors import invalid, not_negative, real_array, whole
from convolt.graph import Array, Shape, Value
from convolt.nn.registry import Component, each, instance, optional
from convolt.tasks.evaluation import Evaluation
from convolt.tasks.labels import Label, require_rows
from convolt.tasks.targets import Targets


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
    answers_name: ClassVar[str] = "probabilities"
    loss_growth: ClassVar[float] = 1e5
    """By how much the loss may outgrow the first step's before training counts as diverging."""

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

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def classes(self) -> Array | None:
        """The label of each answer: its index, until labels are settled."""
        if self.labels is None:
            return np.arange(self.size)
        return np.array([label for label in self.labels if label is not None])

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

    def require_aim(self, y: ArrayLike, groups: Array | None, **aim: Any) -> None:
        """Refuse, before training, an aim that these held-back targets could not calibrate for."""
        raise ValueError(f"a recall or a false-alarm rate is not for {self.name}")

    def calibrated(self, outputs: Array, targets: Array, groups: Array | None, **aim: Any) -> Self:
        """The task with what it can learn from held-back outputs: itself, if that is nothing."""
        return self

    @abstractmethod
    def evaluation(
        self, loss: float, answers: Array, targets: Array, groups: Array | None
    ) -> Evaluation: ...

    def _checked_labels(self, what: str, value: Iterable[Any]) -> tuple[Label | None, ...]:
        given = list(value)
        labels = np.array([label for label in given if label is not None])
        spare = given[len(labels) :]
        distinct = labels.dtype.kind in "biuU" and labels.shape == np.unique(labels).shape
        if not distinct or len(given) != self.size or any(label is not None for label in spare):
            expected = f"{self.size} different integers or strings, one for each output"
            raise invalid("Model: classes", given, expected)
        return (*labels.tolist(), *spare)


def numbers(y: ArrayLike, shape: Shape) -> Array:
    """Finite numbers in the shape of the outputs, as float32. Only axes of length 1 may differ."""
    array = real_array("y", y)
    given, wanted = ([size for size in sizes if size != 1] for sizes in (array.shape[1:], shape))
    if not array.ndim or given != wanted:
        raise ValueError(
            f"the targets have shape {array.shape}, but the model gives {shape} for each sample"
        )
    with np.errstate(over="ignore"):
        table = np.require(array.reshape(len(array), *shape), np.float32, ("C", "A"))
    require_rows(np.isfinite(table), "is NaN or infinite")
    return table


def shares(y: ArrayLike, shape: Shape) -> Array:
    table = numbers(y, shape)
    require_rows((table >= 0) & (table <= 1), "is not between 0 and 1")
    return table
