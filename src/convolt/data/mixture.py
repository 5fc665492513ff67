"""How far points lie from a cloud of several clusters, each with a shape of its own."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convolt.graph import Array

MOST_CLUSTERS = 10
_USUAL_CLUSTER, _SMALLEST_CLUSTER = 20, 6
"""Counts of points. The mean of fewer would tell too much about each of them."""
_POOLED_POINTS = 30
"""The clusters' common shape counts as so many points of each."""
_ROUNDS = 8


class Mixture(NamedTuple):
    centres: Array
    factors: Array
    """For each cluster, the lower triangle of the Cholesky factor of its inverse covariance."""

    @classmethod
    def fit(cls, points: Array, members: list[Array]) -> Mixture:
        """`members` has the rows of each cluster."""
        count, width = points.shape
        centres = np.array([points[rows].mean(axis=0) for rows in members])
        scale = _scale(points)
        offsets = [(points[rows] - c) / scale for rows, c in zip(members, centres, strict=True)]
        scatters = [offset.T @ offset for offset in offsets]
        pooled = sum(scatters) / count + _ridge(points) * np.eye(width)
        covariances = [
            (scatter + _POOLED_POINTS * pooled) / (len(rows) + _POOLED_POINTS)
            for scatter, rows in zip(scatters, members, strict=True)
        ]
        factors = np.linalg.cholesky(np.linalg.inv(covariances)) / scale[:, None]
        return cls(centres, factors[:, np.tri(width, dtype=bool)].astype(np.float32))

    def distances(self, points: Array) -> Array:
        """The squared Mahalanobis distance of each point to its nearest cluster."""
        lower = np.tri(points.shape[1], dtype=bool)
        factor, nearest = np.zeros(lower.shape, np.float32), np.full(len(points), np.inf)
        for centre, triangle in zip(*self, strict=True):
            factor[lower] = triangle
            white = (points - centre) @ factor
            nearest = np.minimum(nearest, np.vecdot(white, white))
        return nearest


def whitening(points: Array) -> Array:
    """A matrix that makes the coordinates about uncorrelated, and of variance 1."""
    scale = _scale(points)
    standard = (points - points.mean(axis=0)) / scale
    covariance = standard.T @ standard / len(points) + _ridge(points) * np.eye(len(scale))
    return np.asarray(np.linalg.cholesky(np.linalg.inv(covariance)) / scale[:, None], np.float32)


def _scale(points: Array) -> Array:
    """What never varied among a few points may still vary in the next."""
    return np.asarray(points.std(axis=0) + 0.005 + 0.5 / len(points))


def _ridge(points: Array) -> float:
    """Correlations are trusted less where the points are few."""
    return float(0.02 + 0.05 * points.shape[1] / len(points))


def clusters(points: Array) -> list[Array]:
    """The rows of each cluster, by k-means. Clusters that are too small are dissolved."""
    centres = points[: np.clip(len(points) // _USUAL_CLUSTER, 1, MOST_CLUSTERS)]
    for _ in range(_ROUNDS):
        nearest = (np.vecdot(centres, centres) - 2 * points @ centres.T).argmin(axis=1)
        members = [np.flatnonzero(nearest == cluster) for cluster in range(len(centres))]
        members = [rows for rows in members if len(rows) >= min(_SMALLEST_CLUSTER, len(points))]
        centres = np.array([points[rows].mean(axis=0) for rows in members])
    return members
