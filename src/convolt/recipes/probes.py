"""Cheap measurements on a sample of the training pictures, from which recipes are chosen."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from convolt.data import Part
from convolt.data.memory import blocks
from convolt.graph import Array

_THUMBNAIL_SIDE = 8
_MOST_PICTURES, _MOST_CLASSES, _FEWEST_IN_A_CLASS = 20_000, 256, 16
_STANDARD_ERRORS = 3.0
_KEPT_WHEN_MIRRORED = 0.6
_SLANT_STEPS = (1, 2, 4, 8)
_CLEAR_LEAN = 1.0
"""A class's mean slant, in its own standard deviations."""
_SHIFTED_SIDE, _SHIFTED_PICTURES, _SHIFTED_IN_A_CLASS, _SHIFTED_CLASSES = 32, 2000, 50, 32
_LEFT_WHEN_SHIFTED, _SHARE_OF_SHIFTED_COPIES = 0.5, 0.5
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
    if _classes_lean_apart(part):
        return False
    groups = _thumbnails_by_class(part, _MOST_PICTURES // len(part.classes), _THUMBNAIL_SIDE)
    scorers = _discriminant([_flat(group[::2]) for group in groups])
    plain = _separations(scorers, [_flat(group[1::2]) for group in groups])
    mirrored = _separations(scorers, [_flat(group[1::2, :, ::-1]) for group in groups])
    return bool(np.all(mirrored > np.maximum(_STANDARD_ERRORS, _KEPT_WHEN_MIRRORED * plain)))


def shifting_is_harmless(part: Part) -> bool:
    """False where classes are shifted copies of one another, so that position tells them apart.

    Such a class's mean picture comes far closer to another's when it is moved a little.
    """
    most = np.clip(_SHIFTED_PICTURES // len(part.classes), 1, _SHIFTED_IN_A_CLASS)
    groups = _thumbnails_by_class(part, int(most), _SHIFTED_SIDE)
    means = np.array([group.mean(axis=(0, 3)) for group in groups])
    reaches = [(-(-side // 8),) * 2 for side in means.shape[1:]]
    labels, copies = some(np.arange(len(means)), _SHIFTED_CLASSES), 0
    for label in labels:
        moved = sliding_window_view(np.pad(means[label], reaches, "edge"), means.shape[1:])
        distances = _distances(moved.reshape(-1, means[0].size), _flat(means))
        nearest = np.delete(distances, label, axis=1).min(axis=1)
        copies += nearest.min() < _LEFT_WHEN_SHIFTED * nearest[len(nearest) // 2]
    return bool(copies < _SHARE_OF_SHIFTED_COPIES * len(labels))


def neighbour_error(part: Part) -> float:
    """The share of pictures whose nearest neighbour has another class: a measure of difficulty."""
    rows = some(np.arange(len(part)), _NEIGHBOURS)
    points, labels = _flat(_thumbnails(part, rows)), part.labels[rows]
    distances = _distances(points, points)
    np.fill_diagonal(distances, np.inf)
    return float(np.mean(labels[distances.argmin(axis=1)] != labels))


def is_colourful(part: Part) -> bool:
    """False for grey pictures, also where they are stored in three channels."""
    thumbnails = _thumbnails(part, some(np.arange(len(part)), _COLOUR_SAMPLE))
    return bool(thumbnails.std(axis=-1).mean() > _FAINTEST_COLOUR * thumbnails.std())


def some(rows: Array, most: int) -> Array:
    """A random choice of rows, which is the same each time."""
    return np.random.default_rng(0).permutation(rows)[:most]


def _classes_lean_apart(part: Part) -> bool:
    """Whether one class's lines lean left and another's right, which thumbnails blur away."""
    by_class = _rows_by_class(part, _FEWEST_IN_A_CLASS)
    slants = [_slants(part.pictures[rows]) for rows in by_class]
    leans = np.array([one.mean(axis=0) / (one.std(axis=0) + 1e-3) for one in slants])
    return bool(np.any((leans.min(axis=0) < -_CLEAR_LEAN) & (leans.max(axis=0) > _CLEAR_LEAN)))


def _slants(pictures: Array) -> Array:
    """For each picture and fineness, from -1 to 1: how much more it varies along one diagonal."""
    grey, slants = pictures.mean(axis=-1, dtype=np.float32), []
    for step in _SLANT_STEPS:
        falling = np.abs(grey[:, step:, step:] - grey[:, :-step, :-step]).sum(axis=(1, 2))
        rising = np.abs(grey[:, step:, :-step] - grey[:, :-step, step:]).sum(axis=(1, 2))
        slants.append((falling - rising) / (falling + rising + 1e-30))
    return np.stack(slants, axis=1)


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


def _distances(rows: Array, columns: Array) -> Array:
    """Squared, from each of some points to each of others."""
    squares = np.add.outer(np.vecdot(rows, rows), np.vecdot(columns, columns))
    return np.asarray(squares - 2 * rows @ columns.T).clip(0)


def _thumbnails_by_class(part: Part, most: int, side: int) -> list[Array]:
    return [_thumbnails(part, rows, side) for rows in _rows_by_class(part, most)]


def _rows_by_class(part: Part, most: int) -> list[Array]:
    by_class = np.split(np.argsort(part.labels, kind="stable"), np.cumsum(part.counts)[:-1])
    return [some(rows, most) for rows in by_class]


def _thumbnails(part: Part, rows: Array, side: int = _THUMBNAIL_SIDE) -> Array:
    """Means over cells that lie evenly about the centre, so that mirroring may come after."""
    height, width = part.pictures.shape[1:3]
    down, across = _averaging(height, side), _averaging(width, side)
    small = []
    for block in blocks(part.pictures, len(rows)):
        pictures = part.pictures[rows[block], :, :, :3].astype(np.float32)
        bands = down @ pictures.reshape(len(pictures), height, -1)
        small.append(across @ bands.reshape(len(pictures), len(down), width, -1))
    return np.concatenate(small, dtype=np.float64)


def _averaging(length: int, most: int) -> Array:
    """A matrix that shrinks an axis of this length to at most so many cells."""
    side = min(length, most)
    owners = np.arange(length * side).reshape(side, length) // side
    shares = [np.bincount(cell, minlength=length) / length for cell in owners]
    return np.array(shares, np.float32)


def _flat(thumbnails: Array) -> Array:
    return thumbnails.reshape(len(thumbnails), -1)
