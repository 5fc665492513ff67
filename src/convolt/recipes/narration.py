"""Telling the user what was found and what was chosen."""

from __future__ import annotations

from dataclasses import dataclass

from convolt.data import Dataset
from convolt.display.terminal import say
from convolt.display.text import lines
from convolt.model import Model
from convolt.recipes.fine_tuning import BACKBONE
from convolt.recipes.recipe import Recipe
from convolt.recipes.transfer import FrozenRecipe

_SMALL_MODEL = 10**7


@dataclass(frozen=True)
class Narrator:
    aloud: bool

    def say(self, message: object, style: str | None = None) -> None:
        if self.aloud:
            say(message, style)

    def found(self, data: Dataset, told: int = 0) -> None:
        for finding in data.findings[told:]:
            self.say(finding, "yellow")

    def chose(self, description: str, recipe: Recipe | FrozenRecipe) -> None:
        self.say(lines(f"{description}.", *(f"  {choice}" for choice in recipe.choices())))

    def calibrated(self, model: Model) -> None:
        if note := model.task.calibration_note:
            self.say(note)

    def cost(self, model: Model) -> None:
        size = model.summary()
        self.say(
            f"One prediction takes {size.multiply_adds / 1e6:,.1f} million multiply-adds, with "
            f"{size.parameters:,} parameters ({4 * size.parameters / 1e6:,.1f} MB)."
        )
        if size.parameters > _SMALL_MODEL:
            self.say(f"For a small model, give --effort quick or --arch {BACKBONE}.")
