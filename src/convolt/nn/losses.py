"""Losses. Each gives one number for each sample; training lowers their mean."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convolt import graph
from convolt.errors import choice, fraction, invalid, not_negative, positive
from convolt.graph import BATCH, Shape, Value, reduce_mean, reduce_sum
from convolt.nn.activations import sigmoid, softplus
from convolt.nn.layers import flatten
from convolt.nn.registry import Component, optional
from convolt.nn.targets import (
    Classes,
    Label,
    class_targets,
    find_classes,
    numeric_targets,
    unit_targets,
)


@dataclass(frozen=True)
class Loss(Component):
    """A loss whose targets are numbers in the shape of the model's outputs."""

    task: ClassVar[Literal["regression", "multilabel", "classification"]] = "regression"

    @abstractmethod
    def forward(self, outputs: Value, targets: Value) -> Value:
        """The loss, from two values of one shape. Axes after the batch are then averaged."""

    def per_sample(self, outputs: Value, targets: Value) -> Value:
        """The loss of each sample, (N,). `targets` are rows of a table from `encode`."""
        losses = self.forward(outputs, targets)
        if not (isinstance(losses, Value) and losses.batched):
            raise invalid(f"the result of {self}", losses, "a graph value with the batch axis")
        return reduce_mean(losses, range(1, losses.ndim))

    def probabilities(self, outputs: Value) -> Value:
        raise ValueError(f"a model with the loss {self} gives no probabilities: use predict()")

    def classes(self, y: ArrayLike, shape: Shape) -> list[Label | None] | None:
        """The label of each output, as a first `fit` settles it. `shape` is one sample's output."""
        return None

    def encode(self, y: ArrayLike, shape: Shape, classes: Classes | None = None) -> NDArray[Any]:
        """Check the targets, and give them as a table with a row for each sample."""
        return numeric_targets(y, shape)


@dataclass(frozen=True)
class ClassLoss(Loss):
    """For one class a sample. `forward` gets (N, classes) scores, and one-hot or soft rows."""

    task = "classification"

    def per_sample(self, outputs: Value, targets: Value) -> Value:
        if targets.dtype == "int32":
            indices = graph.constant(np.arange(outputs.size), "int32")
            targets = graph.equal(graph.reshape(targets, (BATCH, 1)), indices)
        return super().per_sample(flatten(outputs), targets)

    def probabilities(self, outputs: Value) -> Value:
        return softmax(flatten(outputs))

    def classes(self, y: ArrayLike, shape: Shape) -> list[Label | None]:
        return find_classes(y, self._count(shape))

    def encode(self, y: ArrayLike, shape: Shape, classes: Classes | None = None) -> NDArray[Any]:
        indices = range(self._count(shape))
        return class_targets(y, indices if classes is None else classes)

    def _count(self, shape: Shape) -> int:
        if math.prod(shape[:-1]) != 1 or shape[-1] < 2:
            raise ValueError(
                f"{type(self).__name__} needs one output for each of two or more classes, but the "
                f"model gives {shape}: end it in Dense(number of classes), or choose "
                'loss="binary_cross_entropy" or loss="mse"'
            )
        return shape[-1]


@dataclass(frozen=True)
class CrossEntropy(ClassLoss):
    """Softmax cross entropy. `class_weights` has a factor for each of `model.classes`."""

    _: KW_ONLY
    label_smoothing: float = 0.0
    class_weights: Sequence[float] | None = None

    def __post_init__(self) -> None:
        self.check(label_smoothing=fraction, class_weights=optional(_factors))

    def forward(self, outputs: Value, targets: Value) -> Value:
        if self.label_smoothing:
            targets = targets * (1 - self.label_smoothing) + self.label_smoothing / outputs.size
        if self.class_weights is not None:
            if len(self.class_weights) != outputs.size:
                expected = f"{outputs.size} numbers, one for each class"
                raise invalid("CrossEntropy: class_weights", self.class_weights, expected)
            targets = targets * graph.constant(self.class_weights)

        def gradient(upstream: Value) -> list[Value]:
            slope = softmax(outputs) * reduce_sum(targets, 1, keepdims=True) - targets
            return [slope * graph.reshape(upstream, (BATCH, 1))]

        losses = -reduce_sum(targets * log_softmax(outputs), 1)
        return graph.with_gradient(losses, [outputs], gradient)


@dataclass(frozen=True)
class Hinge(ClassLoss):
    """How far each wrong class comes within `margin` of the right one, averaged over classes."""

    _: KW_ONLY
    margin: float = 1.0

    def __post_init__(self) -> None:
        self.check(margin=positive)

    def forward(self, outputs: Value, targets: Value) -> Value:
        right = reduce_sum(outputs * targets, 1, keepdims=True)
        return graph.maximum(outputs - right + self.margin, 0) * (1 - targets)


@dataclass(frozen=True)
class BinaryCrossEntropy(Loss):
    """For several labels a picture: each output is the logit of a yes or no."""

    task = "multilabel"

    def forward(self, outputs: Value, targets: Value) -> Value:
        return softplus(outputs) * (1 - targets) + softplus(-outputs) * targets

    def probabilities(self, outputs: Value) -> Value:
        return sigmoid(outputs)

    def encode(self, y: ArrayLike, shape: Shape, classes: Classes | None = None) -> NDArray[Any]:
        return unit_targets(y, shape)


@dataclass(frozen=True)
class MeanSquaredError(Loss):
    def forward(self, outputs: Value, targets: Value) -> Value:
        return (outputs - targets) ** 2


LOSSES: dict[str, type[CrossEntropy | BinaryCrossEntropy | MeanSquaredError | Hinge]] = {
    "cross_entropy": CrossEntropy,
    "categorical_cross_entropy": CrossEntropy,
    "binary_cross_entropy": BinaryCrossEntropy,
    "bce": BinaryCrossEntropy,
    "mean_squared_error": MeanSquaredError,
    "mse": MeanSquaredError,
    "hinge": Hinge,
}


def as_loss(loss: str | Loss) -> Loss:
    return loss if isinstance(loss, Loss) else LOSSES[choice("loss", loss, LOSSES)]()


def _below_maximum(scores: Value) -> Value:
    return scores - graph.stop_gradient(graph.reduce_max(scores, -1, keepdims=True))


def softmax(scores: Value) -> Value:
    """Probabilities along the last axis."""
    powers = graph.exp(_below_maximum(scores))
    return powers / reduce_sum(powers, -1, keepdims=True)


def log_softmax(scores: Value) -> Value:
    shifted = _below_maximum(scores)
    return shifted - graph.log(reduce_sum(graph.exp(shifted), -1, keepdims=True))


def _factors(what: str, values: Any) -> tuple[float, ...]:
    if np.ndim(values) != 1:
        raise invalid(what, values, "a list with a number for each class, in the classes' order")
    return tuple(not_negative(what, value) for value in values)
