"""The losses that can be chosen by name."""

from __future__ import annotations

from convolt.errors import choice
from convolt.nn.losses import BinaryCrossEntropy, CrossEntropy, Hinge, Loss, MeanSquaredError
from convolt.nn.pixel_losses import Dice, PixelCrossEntropy

LOSSES: dict[str, Loss] = {
    "cross_entropy": CrossEntropy(),
    "categorical_cross_entropy": CrossEntropy(),
    "binary_cross_entropy": BinaryCrossEntropy(),
    "bce": BinaryCrossEntropy(),
    "mean_squared_error": MeanSquaredError(),
    "mse": MeanSquaredError(),
    "hinge": Hinge(),
    "pixel_cross_entropy": PixelCrossEntropy(),
    "dice": Dice(),
}


def as_loss(loss: str | Loss) -> Loss:
    return loss if isinstance(loss, Loss) else LOSSES[choice("loss", loss, LOSSES)]
