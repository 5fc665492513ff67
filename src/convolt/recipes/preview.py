"""A picture of what the augmentation does."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from convolt.data import Augmentation, Part
from convolt.recipes.probes import some
from convolt.recipes.recipe import Recipe

if TYPE_CHECKING:
    from convolt.report.figures import Figure

_ROWS, _COLUMNS = 4, 8


def draw_preview(recipe: Recipe, train: Part) -> Figure:
    """A few training pictures, each followed by augmented copies."""
    from convolt.report.plots import gallery

    rows = some(np.arange(len(train)), _ROWS)
    copies = train.pictures[rows.repeat(_COLUMNS)]
    shown, plain = (
        recipe.model.run(augment.preview(copies), {"x": copies})["augmented"]
        for augment in (recipe.augment, Augmentation())
    )
    shown[::_COLUMNS] = plain[::_COLUMNS]
    captions: list[object] = [""] * len(copies)
    captions[::_COLUMNS] = train.answers.select(rows).captions
    return gallery(shown, captions, _COLUMNS)
