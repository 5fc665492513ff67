"""The outputs of a model's frozen layers, computed once so that no epoch needs those layers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convolt import graph
from convolt.data import Augmentation
from convolt.data.dataset import Progress
from convolt.data.memory import allocate
from convolt.graph import Array, Program
from convolt.model import Model
from convolt.training import inference
from convolt.training.inputs import rows_of
from convolt.training.parallel import world
from convolt.training.step import random_arguments

_PICTURES_AT_ONCE = 256


@dataclass(frozen=True)
class Features:
    """What layer number `cut` takes. Under MPI each rank computes its share, and gets all."""

    model: Model
    cut: int

    def of(self, pictures: Array, augment: Augmentation, views: int, progress: Progress) -> Array:
        """All the pictures in the first view, then all in the second, and so on."""
        model, ranks, count = self.model, world(), len(pictures)
        layer = model.layer_names[self.cut]

        def build() -> Program:
            key = graph.fold_in(graph.argument("seed", (), "int32"), graph.row_numbers())
            seen = augment.apply(rows_of("x", pictures), key, graph.argument("epoch", (), "int32"))
            return Program({"features": model.forward(seen).layers[layer].input})

        shape = model.structure.layers[layer].input.shape[1:]
        features = allocate((views * count, *shape), np.float32)
        for view in range(views):
            for rows in np.array_split(np.arange(count), -(-count // _PICTURES_AT_ONCE)):
                mine = inference.run(
                    model,
                    "frozen layers",
                    build,
                    {"x": pictures},
                    ranks.share(rows),
                    augment,
                    **random_arguments(model, view),
                )
                features[view * count + rows] = np.concatenate(ranks.gather(mine["features"]))
                progress(view * count + int(rows[-1]) + 1, len(features))
        return features
