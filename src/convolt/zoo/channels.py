"""Lets weights that were learnt on colour pictures take any number of channels."""

from __future__ import annotations

import numpy as np

from convolt.graph import Array
from convolt.nn import Normalization

IMAGENET = Normalization(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_ANY_CHANNELS = Normalization(mean=0.449, std=0.226)


def normalization_for(channels: int) -> Normalization:
    return IMAGENET if channels == 3 else _ANY_CHANNELS


def adapted(weights: dict[str, Array], first: str, channels: int) -> dict[str, Array]:
    """Weights that see, in pictures of so many channels, the colours that `_mixture` makes.

    `first` names the first kernel. The colours' own means and deviations move into it, and into
    its bias or the stored mean of the batch norm after it.
    """
    if channels == 3:
        return weights
    kernel = weights[first] / np.reshape(IMAGENET.std, (3, 1))
    shift = np.einsum("hwcf,c->f", kernel, np.subtract(_ANY_CHANNELS.mean, IMAGENET.mean))
    changed = {first: _mixture(channels) @ kernel * _ANY_CHANNELS.std}
    if (bias := first.removesuffix("kernel") + "bias") in weights:
        return weights | changed | {bias: weights[bias] + shift}
    mean = next(name for name in weights if name.endswith(".mean"))
    return weights | changed | {mean: weights[mean] - shift}


def _mixture(channels: int) -> Array:
    """Each colour is the mean of every third channel, or of all if that leaves it none."""
    dealt = np.arange(channels)[:, None] % 3 == np.arange(3)
    dealt |= ~dealt.any(axis=0)
    return np.asarray(dealt / dealt.sum(axis=0))
