"""Cheap measurements on a sample of the training pictures, from which recipes are chosen."""

from __future__ import annotations

import numpy as np

from convolt.data import Part
from convolt.data.pictures import Array

_THUMBNAIL_SIDE = 8
_MOST_PICTURES = 10_000
_MOST_CLASSES = 256
_SIGNIFICANT = 3.0
"""In standard errors."""
_KEPT_WHEN_MIRRORED = 0.6
_NEIGHBOURS = 1000


def mirroring_is_harmless(part: Part) -> bool:
    """Whether, for every two classes, what tells them apart still does so in a mirror.

    Half of the pictures give the direction from one class's mean to the other's, and the other
    half is measured along it. Classes that cannot be told apart so might be each other's mirror
    images, like arrows, and then the answer is no.
    """
    if len(part.classes) > _MOST_CLASSES:
        return False
    thumbnails, labels = _sample(part, _MOST_PICTURES)
    groups = [thumbnails[labels == label] for label in range(len(part.classes))]
    if min(map(len, groups)) < 8:
        return False
    means = np.array([group[::2].mean(axis=0).ravel() for group in groups])
    plain = _separations(means, [group[1::2] for group in groups])
    mirrored = _separations(means, [group[1::2, :, ::-1] for group in groups])
    return bool(np.all(mirrored > np.maximum(_SIGNIFICANT, _KEPT_WHEN_MIRRORED * plain)))


def neighbour_error(part: Part) -> float:
    """The share of pictures whose nearest neighbour has another class: a measure of difficulty."""
    thumbnails, labels = _sample(part, _NEIGHBOURS)
    rows = thumbnails.reshape(len(labels), -1)
    distances = (rows * rows).sum(axis=1) - 2 * rows @ rows.T
    np.fill_diagonal(distances, np.inf)
    return float(np.mean(labels[distances.argmin(axis=1)] != labels))


def _separations(means: Array, groups: list[Array]) -> Array:
    """Welch's t statistic for each pair of classes, along the difference of their `means`."""
    centres, errors = np.zeros((2, len(means), len(means)))
    for label, group in enumerate(groups):
        along = group.reshape(len(group), -1) @ (means[label] - means).T
        centres[label], errors[label] = along.mean(axis=0), along.var(axis=0, ddof=1) / len(group)
    pairs = np.triu_indices(len(means), 1)
    return np.asarray((centres + centres.T)[pairs] / np.sqrt((errors + errors.T)[pairs] + 1e-30))


def _sample(part: Part, most: int) -> tuple[Array, Array]:
    """Some pictures with their labels, as sums over blocks that lie evenly about the centre."""
    rows = np.sort(np.random.default_rng(0).permutation(len(part))[:most])
    count, height, width, _ = len(rows), *part.pictures.shape[1:]
    down, across = _averaging(height), _averaging(width)
    pieces = np.array_split(rows, -(-count * height * width // 2**20))
    small = [
        np.einsum("ih,nhwc,jw->nijc", down, part.pictures[piece], across, optimize=True)
        for piece in pieces
    ]
    return np.concatenate(small), part.labels[rows]


def _averaging(length: int) -> Array:
    side = min(length, _THUMBNAIL_SIDE)
    return np.eye(length).repeat(side, axis=0).reshape(side, length, length).mean(axis=1)
