"""Losses for segmentation, in which each pixel has a class or is ignored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from convolt import graph
from convolt.errors import flag, fraction, not_negative
from convolt.graph import BATCH, Shape, Value, reduce_mean, reduce_sum, reshape
from convolt.nn.losses import Loss, checked_factors, class_factors, log_softmax, softmax
from convolt.nn.registry import optional

_TINY = 1e-12


@dataclass(frozen=True)
class PixelLoss(Loss):
    """Outputs are (N, H, W, classes). Targets are class numbers; any other is ignored, such as 255.

    `forward` gets scores and one-hot targets as (N, classes, pixels), with zeros where ignored.
    """

    def per_sample(self, outputs: Value, targets: Value) -> Value:
        # There are few classes and many pixels, so pixels make the better last axis for vectors.
        classes, pixels = outputs.shape[-1], outputs.size // outputs.shape[-1]
        scores = graph.transpose(reshape(outputs, (BATCH, pixels, classes)), (0, 2, 1))
        numbers = reshape(graph.cast(targets, "float32"), (BATCH, 1, pixels))
        return super().per_sample(scores, numbers == graph.constant(np.arange(classes)[:, None]))

    @staticmethod
    def suits(shape: Shape) -> bool:
        return len(shape) == 3 and shape[-1] > 1

    def require_outputs(self, shape: Shape) -> None:
        if not self.suits(shape):
            raise ValueError(
                f"{type(self).__name__} needs a picture with a channel for each of two or more "
                f"classes, but the model gives {shape}: end it in Conv(number of classes, 1)"
            )


@dataclass(frozen=True)
class Dice(PixelLoss):
    """One less the soft Dice score of the batch's pixels, averaged over the classes.

    One pixel a picture is added above and below the line, so a rightly absent class scores 1.

    Args:
        by_picture: score each picture alone. This teaches a network to omit rare classes.
    """

    _: KW_ONLY
    by_picture: bool = False

    def __post_init__(self) -> None:
        self.check(by_picture=flag)

    def reported(self) -> Loss:
        return replace(self, by_picture=True)

    def forward(self, outputs: Value, targets: Value) -> Value:
        shares = softmax(outputs, 1) * reduce_sum(targets, 1, keepdims=True)
        both, total = reduce_sum(shares * targets, 2), reduce_sum(shares + targets, 2)
        return 1 - (2 * both + 1) / ((total if self.by_picture else reduce_mean(total, 0)) + 1)


@dataclass(frozen=True)
class PixelCrossEntropy(PixelLoss):
    """Softmax cross entropy, averaged over the batch's labelled pixels.

    Args:
        label_smoothing: the share of each target that is spread over all classes in training.
        class_weights: for each class, the weight of its pixels in the average.
        dice: how many times the `Dice` loss is added.
        by_picture: average within each picture, so that the others in its batch do not matter.
    """

    _: KW_ONLY
    label_smoothing: float = 0.0
    class_weights: Sequence[float] | None = None
    dice: float = 0.0
    by_picture: bool = False

    def __post_init__(self) -> None:
        self.check(label_smoothing=fraction, class_weights=optional(checked_factors))
        self.check(dice=not_negative, by_picture=flag)

    def reported(self) -> Loss:
        return replace(self, label_smoothing=0.0, by_picture=True)

    def forward(self, outputs: Value, targets: Value) -> Value:
        classes, wanted = outputs.shape[1], targets
        if self.label_smoothing:
            spread = reduce_sum(targets, 1, keepdims=True) * (self.label_smoothing / classes)
            wanted = targets * (1 - self.label_smoothing) + spread
        factors = reshape(class_factors(self, self.class_weights, classes), (classes, 1))
        total = -reduce_sum(wanted * factors * log_softmax(outputs, 1), (1, 2))
        count = reduce_sum(targets * factors, (1, 2))
        losses = total / graph.maximum(count if self.by_picture else reduce_mean(count), _TINY)
        if self.dice:
            dice = Dice(by_picture=self.by_picture).forward(outputs, targets)
            losses += reduce_mean(dice, 1) * self.dice
        return losses
