"""Cheap measurements on a sample of the training pictures, from which recipes are chosen."""

from __future__ import annotations

import numpy as np

from convolt.data import Part
from convolt.data.memory import blocks
from convolt.data.pictures import Array

_THUMBNAIL_SIDE = 8
_MOST_PICTURES, _MOST_CLASSES, _FEWEST_IN_A_CLASS = 20_000, 256, 16
_STANDARD_ERRORS = 3.0
_KEPT_WHEN_MIRRORED = 0.6
_NEIGHBOURS = 2000
_COLOUR_SAMPLE, _FAINTEST_COLOUR = 100, 0.05


def mirroring_is_harmless(part: Part) -> bool:
    """Whether, for every two classes, what tells them apart still does so in a mirror.

    Half of the pictures give a linear discriminant, and the other half is measured along it.
    Classes that it cannot tell apart might be each other's mirror images, as arrows are, and then
    the answer is no.
    """
    if len(part.classes) > _MOST_CLASSES or part.counts.min() < _FEWEST_IN_A_CLASS:
        return False
    most = _MOST_PICTURES // len(part.classes)
    groups = [
        _thumbnails(part, _some(np.flatnonzero(part.labels == label), most))
        for label in range(len(part.classes))
    ]
    scorers = _discriminant([_flat(group[::2]) for group in groups])
    plain = _separations(scorers, [_flat(group[1::2]) for group in groups])
    mirrored = _separations(scorers, [_flat(group[1::2, :, ::-1]) for group in groups])
    return bool(np.all(mirrored > np.maximum(_STANDARD_ERRORS, _KEPT_WHEN_MIRRORED * plain)))


def neighbour_error(part: Part) -> float:
    """The share of pictures whose nearest neighbour has another class: a measure of difficulty."""
    rows = _some(np.arange(len(part)), _NEIGHBOURS)
    points, labels = _flat(_thumbnails(part, rows)), part.labels[rows]
    distances = (points * points).sum(axis=1) - 2 * points @ points.T
    np.fill_diagonal(distances, np.inf)
    return float(np.mean(labels[distances.argmin(axis=1)] != labels))


def is_colourful(part: Part) -> bool:
    """False for grey pictures, also where they are stored in three channels."""
    thumbnails = _thumbnails(part, _some(np.arange(len(part)), _COLOUR_SAMPLE))
    return bool(thumbnails.std(axis=-1).mean() > _FAINTEST_COLOUR * thumbnails.std())


def _discriminant(groups: list[Array]) -> Array:
    """Fisher's direction for each class. A ridge keeps it from resting on faint details."""
    means = np.array([group.mean(axis=0) for group in groups])
    spread = np.concatenate([group - mean for group, mean in zip(groups, means, strict=True)])
    scatter = spread.T @ spread
    ridge = (scatter.diagonal().mean() or 1) * np.eye(len(scatter))
    return np.linalg.solve(scatter + ridge, means.T).T


def _separations(scorers: Array, groups: list[Array]) -> Array:
    """Welch's t statistic for each pair of classes, along the difference of their scorers."""
    centres, errors = np.zeros((2, len(groups), len(groups)))
    for label, group in enumerate(groups):
        along = group @ (scorers[label] - scorers).T
        centres[label], errors[label] = along.mean(axis=0), along.var(axis=0, ddof=1) / len(group)
    pairs = np.triu_indices(len(groups), 1)
    return np.asarray((centres + centres.T)[pairs] / np.sqrt((errors + errors.T)[pairs] + 1e-30))


def _some(rows: Array, most: int) -> Array:
    return np.random.default_rng(0).permutation(rows)[:most]


def _thumbnails(part: Part, rows: Array) -> Array:
    """Means over cells that lie evenly about the centre, so that mirroring may come after."""
    height, width = part.pictures.shape[1:3]
    down, across = _averaging(height), _averaging(width)
    small = []
    for block in blocks(part.pictures, len(rows)):
        pictures = part.pictures[rows[block], :, :, :3].astype(np.float32)
        bands = down @ pictures.reshape(len(pictures), height, -1)
        small.append(across @ bands.reshape(len(pictures), len(down), width, -1))
    return np.concatenate(small, dtype=np.float64)


def _averaging(length: int) -> Array:
    side = min(length, _THUMBNAIL_SIDE)
    owners = np.arange(length * side).reshape(side, length) // side
    shares = [np.bincount(cell, minlength=length) / length for cell in owners]
    return np.array(shares, np.float32)


def _flat(thumbnails: Array) -> Array:
    return thumbnails.reshape(len(thumbnails), -1)
