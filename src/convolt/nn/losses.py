"""Losses. Each gives one number for each sample; training lowers their mean."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from convolt import graph
from convolt.errors import fraction, invalid, not_negative, positive
from convolt.graph import BATCH, Shape, Value, reduce_mean, reduce_sum
from convolt.nn.activations import softplus
from convolt.nn.layers import flatten
from convolt.nn.registry import Component, optional


@dataclass(frozen=True)
class Loss(Component):
    """A loss whose targets are numbers in the shape of the model's outputs."""

    @abstractmethod
    def forward(self, outputs: Value, targets: Value) -> Value:
        """The loss, from two values of one shape. Axes after the batch are then averaged."""

    def per_sample(self, outputs: Value, targets: Value) -> Value:
        """The loss of each sample, (N,). `targets` are as the model's task encodes them."""
        losses = self.forward(outputs, targets)
        if not (isinstance(losses, Value) and losses.batched):
            raise invalid(f"the result of {self}", losses, "a graph value with the batch axis")
        return reduce_mean(losses, range(1, losses.ndim))

    def require_outputs(self, shape: Shape) -> None:
        """Refuse to train a model that gives this shape for each sample, if it does not suit."""

    def reported(self) -> Loss:
        """The loss that scores show: without what only serves to steer training."""
        return self


@dataclass(frozen=True)
class ClassLoss(Loss):
    """For one class a sample. `forward` gets (N, classes) scores, and one-hot or soft rows."""

    def per_sample(self, outputs: Value, targets: Value) -> Value:
        if targets.dtype == "int32":
            indices = graph.constant(np.arange(outputs.size), "int32")
            targets = graph.equal(graph.reshape(targets, (BATCH, 1)), indices)
        return super().per_sample(flatten(outputs), targets)

    @staticmethod
    def suits(shape: Shape) -> bool:
        return math.prod(shape[:-1]) == 1 and math.prod(shape) > 1

    def require_outputs(self, shape: Shape) -> None:
        if not self.suits(shape):
            raise ValueError(
                f"{type(self).__name__} needs one output for each of two or more classes, but the "
                f"model gives {shape}: end it in Dense(number of classes), or choose "
                'loss="binary_cross_entropy" or loss="mse"'
            )


@dataclass(frozen=True)
class CrossEntropy(ClassLoss):
    """Softmax cross entropy.

    Args:
        label_smoothing: the share of each target that is spread over all classes in training.
        class_weights: a factor for each of `model.classes`.
    """

    _: KW_ONLY
    label_smoothing: float = 0.0
    class_weights: Sequence[float] | None = None

    def __post_init__(self) -> None:
        self.check(label_smoothing=fraction, class_weights=optional(checked_factors))

    def reported(self) -> Loss:
        return replace(self, label_smoothing=0.0)

    def forward(self, outputs: Value, targets: Value) -> Value:
        if self.label_smoothing:
            targets = targets * (1 - self.label_smoothing) + self.label_smoothing / outputs.size
        if self.class_weights is not None:
            targets = targets * class_factors(self, self.class_weights, outputs.size)

        def gradient(upstream: Value) -> list[Value]:
            slope = softmax(outputs) * reduce_sum(targets, 1, keepdims=True) - targets
            upstream = graph.reshape(upstream, (BATCH, 1))
            return [slope * upstream, -log_softmax(outputs) * upstream]

        losses = -reduce_sum(targets * log_softmax(outputs), 1)
        return graph.with_gradient(losses, [outputs, targets], gradient)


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

    def forward(self, outputs: Value, targets: Value) -> Value:
        return softplus(outputs) * (1 - targets) + softplus(-outputs) * targets


@dataclass(frozen=True)
class MeanSquaredError(Loss):
    def forward(self, outputs: Value, targets: Value) -> Value:
        return (outputs - targets) ** 2


def _below_maximum(scores: Value, axis: int) -> Value:
    return scores - graph.stop_gradient(graph.reduce_max(scores, axis, keepdims=True))


def softmax(scores: Value, axis: int = -1) -> Value:
    """Probabilities along an axis."""
    powers = graph.exp(_below_maximum(scores, axis))
    shares = powers * (1 / reduce_sum(powers, axis, keepdims=True))
    y = graph.composite("softmax", shares, scores) if axis in (-1, scores.ndim - 1) else shares
    return graph.with_gradient(
        y, [scores], lambda g: [y * (g - reduce_sum(g * y, axis, keepdims=True))]
    )


def log_softmax(scores: Value, axis: int = -1) -> Value:
    shifted = _below_maximum(scores, axis)
    return shifted - graph.log(reduce_sum(graph.exp(shifted), axis, keepdims=True))


def class_factors(loss: Loss, weights: Sequence[float] | None, classes: int) -> Value:
    if weights is not None and len(weights) != classes:
        expected = f"{classes} numbers, one for each class"
        raise invalid(f"{type(loss).__name__}: class_weights", weights, expected)
    return graph.constant(weights or np.ones(classes))


def checked_factors(what: str, values: Any) -> tuple[float, ...]:
    if np.ndim(values) != 1:
        raise invalid(what, values, "a list with a number for each class, in the classes' order")
    return tuple(not_negative(what, value) for value in values)
