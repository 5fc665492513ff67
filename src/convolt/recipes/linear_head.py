"""A linear classifier of frozen features, whose regularisation is chosen by cross-validation.

It is ridge regression on one-hot labels. What such a head would say of a group of rows, had it not
learned from them, has a closed form. So every group is left out in turn for the price of one fit,
and the time grows linearly with the rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from convolt.graph import Array

_PENALTIES = 10 ** np.arange(-2, 2.1, 0.5)
"""For features whose variances add up to 1."""
_ROWS_TO_CHOOSE_BY = 4000
_ROWS_AT_ONCE = 2048


@dataclass(frozen=True, eq=False)
class LinearHead:
    """`features @ weights + bias` gives a score for each class: about 1 if it is right, else 0."""

    weights: Array
    bias: Array
    penalty: float
    held_scores: Array
    """For each row, the scores of the head that learned from all the other groups."""

    @classmethod
    def fit(cls, features: Array, labels: Array, groups: Array, seed: int = 0) -> LinearHead:
        """`labels` are class numbers from 0. `groups` has a number for each row."""
        order = np.argsort(groups, kind="stable")
        members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
        if len(members) < 2:
            raise ValueError("cross-validation needs two groups of pictures or more")
        ridge = _Ridge(features, labels)
        shuffled = [members[i] for i in np.random.default_rng(seed).permutation(len(members))]
        enough = np.searchsorted(np.cumsum(list(map(len, shuffled))), _ROWS_TO_CHOOSE_BY) + 1
        errors = np.zeros(len(_PENALTIES))
        for rows, scores in ridge.held_out(shuffled[:enough], _PENALTIES):
            errors += np.square(scores - ridge.one_hot(rows)).sum(axis=(1, 2))
        penalty = _PENALTIES[errors.argmin()]
        held_scores = np.empty((len(labels), ridge.classes), np.float32)
        for rows, scores in ridge.held_out(members, np.array([penalty])):
            held_scores[rows] = scores[0]
        return cls(*ridge.head(penalty), float(penalty), held_scores)


class _Ridge:
    """The regression in the features' principal axes, where any penalty is a division."""

    def __init__(self, features: Array, labels: Array) -> None:
        self.features, self.labels, self.classes = features, labels, int(labels.max()) + 1
        count, width = features.shape
        self.mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        self.shares = np.bincount(labels) / count
        if count < width:  # The same axes come sooner from the smaller product.
            centred = (features - self.mean).astype(np.float64)
            energy, left = np.linalg.eigh(centred @ centred.T)
            real = energy > 1e-9 * energy.max()
            energy, axes = energy[real], centred.T @ (left[:, real] / np.sqrt(energy[real]))
            products = centred.T @ self.one_hot(slice(None))
        else:
            scatter, products = np.zeros((width, width)), np.zeros((width, self.classes))
            for start in range(0, count, _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                centred = features[rows] - self.mean
                scatter += centred.T @ centred
                products += centred.T @ self.one_hot(rows)
            energy, axes = np.linalg.eigh(scatter)
        variance = energy.sum() / count or 1
        self.energy = energy.clip(0) / variance
        self.axes = (axes / np.sqrt(variance)).astype(np.float32)
        self.products = self.axes.T @ products

    def one_hot(self, rows: Array | slice) -> Array:
        return np.asarray(self.labels[rows, None] == np.arange(self.classes), np.float32)

    def head(self, penalty: float) -> tuple[Array, Array]:
        weights = self.axes @ (self.products / (self.energy + penalty)[:, None])
        return weights.astype(np.float32), (self.shares - self.mean @ weights).astype(np.float32)

    def held_out(self, members: list[Array], penalties: Array) -> Iterator[tuple[Array, Array]]:
        """Rows of whole groups, with their scores as (penalties, rows, classes)."""
        for batch in _batches(members):
            rows = batch.ravel()
            points = (self.features[rows] - self.mean) @ self.axes
            truth = self.one_hot(rows)
            bias = np.full((len(rows), 1), len(self.labels) ** -0.5)
            scores = []
            for penalty in penalties:
                shrinking = (self.energy + penalty) ** -0.5
                white = points * shrinking
                residuals = truth - self.shares - white @ (self.products * shrinking[:, None])
                roots = np.hstack([white, bias]).reshape(*batch.shape, -1)
                held = _left_out(roots, residuals.reshape(*batch.shape, -1))
                scores.append(truth - held.reshape(truth.shape))
            yield rows, np.array(scores)


def _batches(members: list[Array]) -> Iterator[Array]:
    """Matrices with a row for each of some groups of one size."""
    by_size: dict[int, list[Array]] = {}
    for rows in members:
        by_size.setdefault(len(rows), []).append(rows)
    for size, alike in by_size.items():
        step = max(1, _ROWS_AT_ONCE // size)
        yield from (np.array(alike[start : start + step]) for start in range(0, len(alike), step))


def _left_out(roots: Array, residuals: Array) -> Array:
    """Each group's residuals had it been left out: (I − H)⁻¹ r, with H = roots @ roots.T."""
    size, width = roots.shape[1:]
    if size <= width:
        return np.linalg.solve(np.eye(size) - roots @ roots.mT, residuals)
    inner = np.linalg.solve(np.eye(width) - roots.mT @ roots, roots.mT @ residuals)
    return np.asarray(residuals + roots @ inner)
