"""Near neighbours in about linear time, and the sets that pairs of rows join."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from convolt.graph import Array

_LEAF = 512


def leaves(points: Array, seed: int = 0) -> Iterator[Array]:
    """Sets of rows that lie near each other, made by halving along random directions."""
    rng = np.random.default_rng(seed)
    pending = [np.arange(len(points))]
    while pending:
        rows = pending.pop()
        if len(rows) <= _LEAF:
            yield rows
        else:
            a, b = points[rng.choice(rows, 2, replace=False)]
            pending += np.array_split(rows[np.argsort(points[rows] @ (a - b), kind="stable")], 2)


def components(count: int, pairs: Array) -> Array:
    """For each of `count` rows, the first row that a chain of pairs joins it to."""
    roots = np.arange(count)
    while len(pairs := (ends := roots[pairs])[ends[:, 0] != ends[:, 1]]):
        np.minimum.at(roots, pairs.max(axis=1), pairs.min(axis=1))
        while (roots != (above := roots[roots])).any():
            roots = above
    return roots


def equal_pairs(keys: Array) -> Array:
    """Pairs of the first row that has a key, and each later one."""
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    pairs = np.column_stack([firsts[places], np.arange(len(keys))])
    return pairs.compress(pairs[:, 0] != pairs[:, 1], axis=0)
