"""What the ways of training share: the choices to make, and the part that the user may overrule."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from convolt import nn
from convolt.data import Augmentation, Part, PixelFormat, ResizeRule
from convolt.data.fingerprints import Fingerprints
from convolt.graph import Shape
from convolt.model import Model
from convolt.recipes.options import Options
from convolt.tasks.classification import Classification

SMALL_SIDE = 64
"""Pictures up to this side are not photos: a small network serves them."""


@dataclass(frozen=True)
class Recipe:
    model: Model
    epochs: int
    batch_size: int
    optimizer: nn.Optimizer
    lr: float
    augment: Augmentation
    class_weights: str | None
    cut: str | None = None
    """The layers before this one are frozen."""
    views: int = 0
    """If not 0, the frozen layers run only once, on so many augmented views of each picture.
    The epochs take these views in turn."""

    def overruled(self, options: Options) -> Recipe:
        augment = self.augment if options.augment is True else options.augment or Augmentation()
        epochs = options.epochs or self.epochs
        return replace(
            self,
            epochs=epochs,
            batch_size=options.batch_size or self.batch_size,
            lr=options.lr or self.lr,
            augment=augment,
            views=min(self.views, epochs if augment else 1),
        )


class Approach(ABC):
    """Chooses the input before the pictures are decoded, and the rest of the recipe after."""

    tasks = (Classification.name,)
    shape: Shape
    rule: ResizeRule
    description: str
    fingerprints: Fingerprints | None = None
    """Of the pictures that the first weights were trained on."""

    @abstractmethod
    def recipe(self, train: Part, pixels: PixelFormat) -> Recipe: ...


def class_weights(train: Part) -> str | None:
    """Where one class is over twice as large as another, each class weighs the same in the loss."""
    return "balanced" if train.counts.max() > 2 * train.counts.min() else None


def side_of(shape: Shape) -> float:
    """The side of a square of the same area."""
    return math.sqrt(shape[0] * shape[1])


def resized(shape: Shape, side: float, multiple: int) -> tuple[int, int]:
    """About the same proportions and the area of a square of this side, in round numbers."""
    factor = side / side_of(shape) / multiple
    height, width = (multiple * max(1, round(length * factor)) for length in shape[:2])
    return height, width
