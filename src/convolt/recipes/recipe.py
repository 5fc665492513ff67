"""What the ways of training share: the choices to make, and the part that the user may overrule."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from convolt import nn
from convolt.data import Augmentation, Part, PixelFormat, ResizeRule
from convolt.data.fingerprints import Fingerprints
from convolt.graph import Array, Shape
from convolt.model import Model
from convolt.recipes.options import Options
from convolt.recipes.resumed import Resumed
from convolt.recipes.ridge import Goal
from convolt.tasks import Task, task_of

if TYPE_CHECKING:
    from convolt.recipes.transfer import FrozenRecipe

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

    @property
    def task(self) -> Task:
        return self.model.description.tasks[0]

    def choices(self) -> list[str]:
        model = self.model
        choices = [
            f"Input: {'×'.join(map(str, model.input_shape))}, {model.pixels}",
            f"Epochs: {self.epochs}, in batches of {self.batch_size}",
            f"Optimizer: {type(self.optimizer).__name__}, at a peak rate of {self.lr:g}",
            f"Augmentation: {self.augment}",
        ]
        if self.class_weights is not None:
            choices.append("Rare classes: weighted in the loss")
        if self.cut:
            once = f", computed once for {self.views} views of each picture" * (self.views > 1)
            choices.append(f"Frozen: the layers before {self.cut}{once}")
        return choices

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

    shape: Shape
    rule: ResizeRule
    description: str
    fingerprints: Fingerprints | None = None
    """Of the pictures that the first weights were trained on."""
    resumed: Resumed | None = None
    """The run that the next recipe is to go on with."""
    known_task: Task | None = None

    @abstractmethod
    def recipe(self, train: Part, pixels: PixelFormat) -> Recipe | FrozenRecipe: ...

    def task(self, train: Part) -> Task:
        """The same for every fold, so that all give outputs on one scale."""
        self.known_task = self.known_task or task_of(train.answers)
        return self.known_task


def smoothed(task: Task, share: float) -> Task:
    """With label smoothing, if its loss has that."""
    has_it = isinstance(task.loss, nn.CrossEntropy)
    return replace(task, loss=nn.CrossEntropy(label_smoothing=share)) if has_it else task


def goal_of(train: Part, task: Task, rows: Array) -> Goal:
    """These rows' targets, with a column for each output."""
    targets, factors = task.encode(train.answers.select(rows).y), np.ones(len(rows), np.float32)
    if weights := class_weights(train, task):
        factors = task.sample_weights(weights, targets, np.arange(len(rows)))
    if targets.ndim == 1:
        targets = np.asarray(targets[:, None] == np.arange(task.size), np.float32)
    strata = train.strata
    return Goal(targets, factors, train.groups[rows], None if strata is None else strata[rows])


def class_weights(train: Part, task: Task) -> str | None:
    """Where one class is over twice as large as another, each class weighs the same in the loss."""
    return "balanced" if task.has_rivals and train.counts.max() > 2 * train.counts.min() else None


def side_of(shape: Shape) -> float:
    """The side of a square of the same area."""
    return math.sqrt(shape[0] * shape[1])


def resized(shape: Shape, side: float, multiple: int) -> tuple[int, int]:
    """About the same proportions and the area of a square of this side, in round numbers."""
    factor = side / side_of(shape) / multiple
    height, width = (multiple * max(1, round(length * factor)) for length in shape[:2])
    return height, width
