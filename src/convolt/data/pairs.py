"""Pairs of rows, as arrays of two columns, and the sets that they join."""

from __future__ import annotations

import numpy as np

from convolt.graph import Array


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


def joined(numbers: Array, pairs: Array, strata: Array) -> Array:
    """Each row's group after joining these pairs of rows, except into groups that are classes.

    Pictures of a class should resemble each other. If nearly all of them do, that is no leak.
    """
    roots = components(numbers.max() + 1, numbers[pairs])[numbers]
    totals = np.bincount(strata)
    cells, counts = np.unique(roots * len(totals) + strata, return_counts=True)
    groups, classes = np.divmod(cells, len(totals))
    swallowed = np.bincount(groups, counts * (counts > 0.75 * totals[classes]))
    is_class = swallowed > np.bincount(roots) / 2
    return np.unique(np.where(is_class[roots], numbers, roots), return_inverse=True)[1]
