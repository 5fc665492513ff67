"""A picture of what the augmentation does."""

from __future__ import annotations

from typing import TYPE_CHECKING

from convolt.data import Augmentation, Part
from convolt.data.familiarity import sample_rows
from convolt.recipes.recipe import Recipe
from convolt.recipes.transfer import FrozenRecipe

if TYPE_CHECKING:
    from convolt.report.figures import Figure

_ROWS, _COLUMNS = 4, 8


def draw_preview(recipe: Recipe | FrozenRecipe, train: Part) -> Figure:
    """A few training pictures, each followed by augmented copies."""
    from convolt.report.plots import gallery

    rows = sample_rows(len(train), None, _ROWS)
    copies = train.pictures[rows.repeat(_COLUMNS)]
    shown, plain = (
        recipe.model.run(augment.preview(copies), {"x": copies})["augmented"]
        for augment in (recipe.augment, Augmentation())
    )
    shown[::_COLUMNS] = plain[::_COLUMNS]
    captions: list[object] = [""] * len(copies)
    captions[::_COLUMNS] = train.answers.select(rows).captions
    return gallery(shown, captions, _COLUMNS)
