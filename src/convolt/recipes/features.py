"""The outputs of a model's frozen layers, computed once so that no epoch needs those layers."""

from __future__ import annotations

import numpy as np

from convolt.data import Augmentation
from convolt.data.memory import allocate
from convolt.display.terminal import progress
from convolt.graph import Array
from convolt.model import Model
from convolt.training.parallel import world

_PICTURES_AT_ONCE = 256


def views_of(
    trunk: Model, pictures: Array, augment: Augmentation, views: int, shown: bool
) -> Array:
    """The trunk's outputs for all the pictures in the first view, then in the second, and so on.

    Under MPI each rank computes its share, and gets all.
    """
    ranks, count, tables = world(), len(pictures), trunk.preprocessing.tables(pictures)
    features = allocate((views * count, *trunk.output_shape), np.float32)
    with progress("Running the frozen layers", shown=shown) as advance:
        for view in range(views):
            for rows in np.array_split(np.arange(count), -(-count // _PICTURES_AT_ONCE)):
                own = trunk.inference.augmented_outputs(tables, ranks.share(rows), augment, view)
                features[view * count + rows] = np.concatenate(ranks.gather(*own.values()))
                advance(view * count + int(rows[-1]) + 1, len(features))
    return features
