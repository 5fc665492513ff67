"""Keeping a class of few pictures from being ignored. docs/recipes.md has the measurements.

Weighting the loss is not enough: a network learns a few pictures by heart whatever they weigh, and
then scores new pictures of their class too low. So such a class also gets a head start.
"""

from __future__ import annotations

import numpy as np

from convolt.data import Part
from convolt.graph import Array
from convolt.model import Model
from convolt.recipes.probes import some
from convolt.training import inference

_PICTURES = 256
_LARGEST_SHARE = 2 / 3


def has_rare_classes(train: Part) -> bool:
    return bool(train.counts.max() > 2 * train.counts.min())


def give_head_starts(model: Model, x: Array, counts: Array) -> None:
    """Raise each class's score by a share of the lead by which the model's answers to `x` win.

    The share falls as the class's count grows. It stays well below 1, so that even a class of one
    picture cannot take the clear answers of the others, however far the model was trained.
    """
    bias = f"{model.layer_names[model.head_place()]}.bias"
    if bias not in model.weights:
        return
    logits = inference.outputs(model, x, some(np.arange(len(x)), _PICTURES))
    scores = np.sort(inference.class_scores(model, logits))
    lead = np.median(scores[:, -1] - scores[:, -2])
    raised = model.weights[bias].copy()
    raised[: len(counts)] += lead * np.minimum(2 / np.sqrt(counts), _LARGEST_SHARE)
    model.set_weights({bias: raised})
