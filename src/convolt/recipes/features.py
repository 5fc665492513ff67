"""The outputs of a model's frozen layers, computed once so that no epoch needs those layers."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from convolt.data import Augmentation
from convolt.data.memory import allocate, take
from convolt.data.sketches import digests
from convolt.display.terminal import progress
from convolt.graph import Array
from convolt.model import Model
from convolt.training.parallel import world

_PICTURES_AT_ONCE = 256


class Features:
    """The outputs of several trunks, side by side. No picture passes through them twice."""

    def __init__(self, trunks: Mapping[str, Model], shown: bool) -> None:
        self.trunks, self._shown = trunks, shown
        self._known: dict[int, list[Array]] = {}

    def of(self, pictures: Array, rows: Array | None = None) -> Array:
        if rows is not None and len(rows) < len(pictures):
            pictures = take(pictures, rows)
        keys = digests(pictures).tolist()
        if new := {key: row for row, key in enumerate(keys) if key not in self._known}:
            own = pictures if len(new) == len(keys) else take(pictures, np.array([*new.values()]))
            parts = [views_of(x, own, Augmentation(), 1, self._shown) for x in self.trunks.values()]
            self._known |= {key: [x[row] for x in parts] for row, key in enumerate(new)}
        width = sum(trunk.output_shape[0] for trunk in self.trunks.values())
        features = allocate((len(keys), width), np.float32)
        for row, key in zip(features, keys, strict=True):
            np.concatenate(self._known[key], out=row)
        return features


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
                inference, share = trunk.inference, ranks.share(rows)
                own = (
                    inference.augmented_outputs(tables, share, augment, view)
                    if augment
                    else inference.outputs(tables, share)
                )
                features[view * count + rows] = np.concatenate(ranks.gather(*own.values()))
                advance(view * count + int(rows[-1]) + 1, len(features))
    return features
