"""Telling the user what was found and what was chosen."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from convolt.data import Dataset
from convolt.data.dataset import Progress
from convolt.recipes.recipe import Approach, Recipe
from convolt.report.text import printable


@dataclass(frozen=True)
class Narrator:
    aloud: bool

    def say(self, message: object) -> None:
        if self.aloud:
            print("\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)

    @contextmanager
    def progress(self, activity: str) -> Iterator[Progress]:
        yield lambda done, total: None

    def found(self, data: Dataset) -> None:
        parts = ", ".join(f"{len(part):,} {part.name}" for part in data.parts)
        self.say(f"Found {len(data.classes):,} classes; pictures: {parts}.")
        for name, *counts in zip(data.classes, *(part.counts for part in data.parts), strict=True):
            self.say(f"  {printable(name)}: {', '.join(map(str, counts))}")
        for finding in data.findings:
            self.say(finding)

    def chose(self, approach: Approach, recipe: Recipe) -> None:
        self.say(f"{approach.description}, at {approach.shape}.")
        self.say(f"Augmentation: {recipe.augment}")
