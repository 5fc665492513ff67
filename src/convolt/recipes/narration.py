"""Telling the user what was found and what was chosen."""

from __future__ import annotations

from dataclasses import dataclass

from convolt.data import Dataset
from convolt.display.terminal import say
from convolt.display.text import lines
from convolt.model import Model
from convolt.recipes.recipe import Recipe


@dataclass(frozen=True)
class Narrator:
    aloud: bool

    def say(self, message: object, style: str | None = None) -> None:
        if self.aloud:
            say(message, style)

    def found(self, data: Dataset, split: str) -> None:
        for finding in data.findings:
            self.say(finding, "yellow")
        if split:
            self.say(split)

    def calibrated(self, model: Model) -> None:
        if threshold := getattr(model.task, "threshold", None):
            label = model.classes[threshold.positive]
            self.say(f"The answer is {label} wherever it has {threshold.probability:.1%} or more.")

    def chose(self, description: str, recipe: Recipe) -> None:
        model = recipe.model
        choices = [
            f"Input: {'×'.join(map(str, model.input_shape))}, {model.pixels}",
            f"Parameters: {model.summary().parameters:,}",
            f"Epochs: {recipe.epochs}, in batches of {recipe.batch_size}",
            f"Optimizer: {type(recipe.optimizer).__name__}, at a peak rate of {recipe.lr:g}",
            f"Augmentation: {recipe.augment}",
        ]
        if recipe.class_weights is not None:
            choices.append("Rare classes: weighted in the loss")
        if recipe.cut:
            once = f", computed once for {recipe.views} views of each picture" * (recipe.views > 1)
            choices.append(f"Frozen: the layers before {recipe.cut}{once}")
        self.say(lines(f"{description}.", *(f"  {choice}" for choice in choices)))
