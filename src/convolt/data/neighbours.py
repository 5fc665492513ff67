"""Finding the pictures that are alike, in about linear time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from convolt.data.sketches import distances, without_pose
from convolt.graph import Array

_PAIRS_AT_ONCE = 2**22
_SMALLEST_LEAF = 128
_SAMPLE = 64
_NEIGHBOUR = 8
"""Distances are judged against that to the nearest picture beyond so many."""
_RANKS = np.unique((_NEIGHBOUR * 1.12 ** np.arange(60)).astype(int))
_UNRELATED = 0.7
"""Pictures of noise come this near."""


class Neighbourhood:
    """Some outlines, and which pairs of them are alike.

    No fixed distance would do: different parts under one camera are nearer than two frames of a
    shaky video. So each distance is judged against those to the further neighbours.
    """

    def __init__(self, outlines: Array, rows: Array) -> None:
        self.rows, members = rows, outlines[rows]
        self._apart = distances(members, members)
        np.fill_diagonal(self._apart, np.inf)
        self._ranked = np.sort(self._apart, axis=1)

    def near(self, clearly: bool) -> Array:
        """Which pairs are nearer than others. Few are `clearly` so by chance."""
        rank = min(_NEIGHBOUR, max(1, len(self.rows) // 4))
        near, far = self._to(rank), self._to(4 * rank)
        # Where distances crowd together, as between varied photos, a small lead is already telling.
        lead = np.clip((near / far) ** 2, 0.55 if clearly else 0.65, 0.85)
        root = np.sqrt(np.minimum(near * lead, _UNRELATED) * (0.7 if clearly else 1))
        return np.asarray(self._apart < root * root[:, None])

    def alone(self, floor: float = 0) -> Array:
        """Which pairs are closer than `floor`, or of a large set with a gap around it."""
        ranks = _RANKS[: np.searchsorted(_RANKS, 0.6 * len(self.rows))]
        inside = self._ranked[:, ranks]
        gaps = inside < 0.6 * self._ranked[:, ranks + ranks // 4 + 1]
        edge = np.where(gaps, inside, np.inf).min(axis=1, initial=np.inf)
        edge = np.maximum(np.where(gaps.any(axis=1), edge, 0), floor)
        return np.asarray(self._apart <= np.minimum(edge, edge[:, None]))

    def copies(self) -> Array:
        """Which pairs differ no more than compression or scaling would make them."""
        usual = self._to(4 * _NEIGHBOUR) if len(self.rows) > _NEIGHBOUR else np.full(1, _UNRELATED)
        # Simple pictures, which lie close together, also change less when they are compressed.
        limit = np.minimum(0.08 * usual, np.maximum(0.15 * usual**2, 0.006))
        return np.asarray(self._apart < np.minimum(limit, limit[:, None]))

    def pairs(self, alike: Array) -> Array:
        """Two pairs for each row stand for all: its first holds a set, and its nearest a chain."""
        some = np.flatnonzero(alike.any(axis=1))
        nearest = np.where(alike[some], self._apart[some], np.inf).argmin(axis=1)
        return self.rows[
            np.column_stack([some, alike[some].argmax(axis=1), some, nearest])
        ].reshape(-1, 2)

    def _to(self, rank: int) -> Array:
        """The distance to the nearest row beyond so many, and above what rounding could give."""
        return np.asarray(np.maximum(self._ranked[:, min(rank, len(self.rows) - 2)], 1e-5))


def usual_distance(outlines: Array) -> float:
    """The median distance between two outlines, from a sample."""
    sample = outlines[np.random.default_rng(0).integers(len(outlines), size=(2, 2 * _SAMPLE))]
    return float(np.median(distances(*sample)))


def neighbourhoods(
    outlines: Array, rng: np.random.Generator, strata: Array | None = None
) -> Iterator[Neighbourhood]:
    """The leaves of two outlines or more, with the distances in each."""
    for rows in leaves(without_pose(outlines), rng, strata):
        if len(rows) > 1:
            yield Neighbourhood(outlines, rows)


def leaves(points: Array, rng: np.random.Generator, strata: Array | None = None) -> Iterator[Array]:
    """Halves the rows again and again, into sets small enough to compare every two in each.

    Each call cuts anew, so one may find a pair that another parts. With `strata`, the first cuts
    run between classes.
    """
    largest = max(_SMALLEST_LEAF, _PAIRS_AT_ONCE // len(points))
    pending = [np.arange(len(points))]
    while pending:
        rows = pending.pop()
        if len(rows) <= largest:
            yield rows
        elif strata is not None and 0.3 < (low := strata[rows] < strata[rows].mean()).mean() < 0.7:
            pending += [rows[low], rows[~low]]
        else:
            along = points.take(rows, axis=0) @ _wide_direction(points, rows, rng)
            rows = rows[np.argpartition(along, len(rows) // 2)]
            pending += [rows[: len(rows) // 2], rows[len(rows) // 2 :]]


def _wide_direction(points: Array, rows: Array, rng: np.random.Generator) -> Array:
    """A random direction in which the rows vary much, so that a cut across it parts few pairs."""
    sample = points[rows[rng.integers(len(rows), size=_SAMPLE)]]
    sample -= sample.mean(axis=0)
    return np.asarray(sample @ sample[0] @ sample)
