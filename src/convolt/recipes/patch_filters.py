"""Features that need no training and no download: the one-layer network of Coates, Lee and Ng.

Its filters are small patches drawn from the pictures themselves. It sees every channel, and the
fine strokes and positions that a pretrained network overlooks.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from convolt import nn
from convolt.graph import Array
from convolt.model import Model

_PATCH_SIDE, _GRID = 5, 3
_PATCHES, _PATCH_PICTURES = 20_000, 500


def patch_filters(
    pictures: Array, count: int, seed: int, largest: int | None = None, **placement: Any
) -> Model:
    """How well each part of a picture matches `count` patches, and their negatives.

    Pictures are first shrunk to at most `largest` pixels a side.
    """
    rng, sides = np.random.default_rng(seed), np.array(pictures.shape[1:3])
    shrink = -(-sides // (largest or sides))
    patch = np.minimum(sides // shrink, _PATCH_SIDE)
    positions = sides // shrink - patch + 1
    cell = positions // np.minimum(positions, _GRID)
    layers = [
        nn.AvgPool(tuple(shrink.tolist())),
        nn.Conv(2 * count, tuple(patch.tolist()), padding="valid", activation="relu", name="match"),
        nn.AvgPool(tuple((cell + positions % cell).tolist()), stride=tuple(cell.tolist())),
        nn.Flatten(),
    ]
    model = Model(layers, pictures.shape[1:], **placement)

    sample = pictures[np.sort(rng.permutation(len(pictures))[:_PATCH_PICTURES])]
    white = np.iinfo(sample.dtype).max if sample.dtype.kind == "u" else 1
    sample = model.slice(0, 1)(sample) if shrink.max() > 1 else sample / np.float32(white)
    windows = np.moveaxis(sliding_window_view(sample, tuple(patch), (1, 2)), 3, 5)
    patches = windows[tuple(rng.integers(length, size=_PATCHES) for length in windows.shape[:3])]
    filters, mean = _whitened_patches(patches.reshape(_PATCHES, -1), count, rng)
    filters = np.hstack([filters, -filters])
    # The bias keeps faint matches out.
    kernel, bias = filters.reshape(*patches.shape[1:], -1), -mean @ filters - 0.5
    model.set_weights({"match.kernel": kernel, "match.bias": bias})
    return model


def _whitened_patches(patches: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Columns that compare a patch with one of these after whitening both; and the mean patch."""
    mean = patches.mean(axis=0)
    centred = patches - mean
    energy, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    whitening = axes / np.sqrt(energy.clip(0) + 0.1 * energy.mean() + 1e-8) @ axes.T
    white = centred @ whitening
    lengths = np.linalg.norm(white, axis=1).astype(np.float64) + 1e-6
    chosen = rng.choice(len(white), count, replace=False, p=lengths / lengths.sum())
    return whitening @ (white[chosen].T / lengths[chosen]), mean
