"""Pairs of rows, as arrays of two columns, and the sets that they join."""

from __future__ import annotations

import numpy as np

from convolt.graph import Array

FEW_COPIES = 10
"""Tools that export altered copies make up to about so many of each picture."""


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

    Under a fixed camera, nearly all of a class can look alike, and it must still be split.
    """
    roots = components(numbers.max() + 1, numbers[pairs])[numbers]
    totals = np.bincount(strata)
    cells, counts = np.unique(roots * len(totals) + strata, return_counts=True)
    groups, classes = np.divmod(cells, len(totals))
    swallowed = np.bincount(groups, counts * (counts > 0.75 * totals[classes]))
    sizes = np.bincount(roots)
    is_class = (swallowed > sizes / 2)[roots]
    if is_class.mean() < 0.5:  # A rare class may well be one picture and its copies.
        is_class &= sizes[roots] > FEW_COPIES
    return np.unique(np.where(is_class, numbers, roots), return_inverse=True)[1]
