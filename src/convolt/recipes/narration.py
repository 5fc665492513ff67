"""Telling the user what was found and what was chosen."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from convolt.data import Dataset, Part
from convolt.data.dataset import Progress
from convolt.display.tables import Table
from convolt.display.text import printable
from convolt.recipes.rare_classes import has_rare_classes
from convolt.recipes.recipe import Recipe


@dataclass(frozen=True)
class Narrator:
    aloud: bool

    def say(self, message: object, style: str | None = None) -> None:
        if self.aloud:
            from convolt.display import terminal

            terminal.say(message, style)

    def progress(self, activity: str) -> AbstractContextManager[Progress]:
        from convolt.display import terminal

        return terminal.progress(activity) if self.aloud else nullcontext(lambda done, total: None)

    def found(self, data: Dataset) -> None:
        counts = zip(*(part.counts for part in data.parts), strict=True)
        cells = [
            ["class", *(part.name for part in data.parts)],
            *(
                [str(name), *(f"{count:,}" for count in row)]
                for name, row in zip(data.classes, counts, strict=True)
            ),
        ]
        self.say(f"Found {sum(map(len, data.parts)):,} pictures in {len(data.classes):,} classes:")
        if self.aloud:
            from convolt.display.terminal import say_table

            say_table(Table.of(cells))
        for finding in data.findings:
            self.say(finding, "yellow")

    def chose(self, description: str, recipe: Recipe, train: Part) -> None:
        model = recipe.model
        lines = [
            f"{description}.",
            f"Input: {'×'.join(map(str, model.input_shape))}",
            f"Parameters: {model.summary().parameters:,}",
            f"Epochs: {recipe.epochs}, in batches of {recipe.batch_size}",
            f"Optimizer: {type(recipe.optimizer).__name__}, at a peak rate of {recipe.lr:g}",
            f"Augmentation: {recipe.augment}",
        ]
        if has_rare_classes(train):
            lines.append("Rare classes: weighted in the loss, and given a head start at the end")
        if recipe.cut:
            lines.append(f"Frozen: the layers before {printable(model.layer_names[recipe.cut])}")
        if recipe.views > 1:
            lines[-1] += f", computed once for {recipe.views} views of each picture"
        self.say("\n  ".join(lines))
