"""Gathering look-alikes into groups: near pictures first, and then near groups."""

from __future__ import annotations

import numpy as np

from convolt.data.memory import blocks
from convolt.data.neighbours import neighbourhoods, usual_distance
from convolt.data.pairs import equal_pairs, joined
from convolt.data.sketches import aligned
from convolt.graph import Array

_ALL_BUT_IDENTICAL = 0.03
"""As a part of the usual distance. It serves where a still video fills a whole neighbourhood."""
_MOST_ROUNDS = 8


def look_alikes(outlines: Array, numbers: Array, strata: Array) -> tuple[Array, bool]:
    """Joins the groups `numbers` further.

    Gives each picture's new group, and whether a class was left in pieces that all look alike.
    """
    clusters = _Clusters(outlines, numbers, strata)
    before = clusters.sizes[clusters.numbers]
    clusters.join(clearly=True, by_class=False)
    clusters.gather(clearly=True, enough=0.15)
    # Weaker likeness is evidence only in a class that has shown itself to be made of groups.
    numbers = clusters.numbers
    accompanied = np.bincount(strata, clusters.sizes[numbers] > before)
    rows = np.flatnonzero((accompanied > 0.7 * np.bincount(strata))[strata])
    if len(rows):
        clusters.keep(rows)
        clusters.gather(clearly=True, enough=0.01)
        clusters.gather(clearly=False, enough=0.03)
        numbers = joined(numbers, rows[equal_pairs(clusters.numbers)], strata)
    return numbers, clusters.uniform


class _Clusters:
    """Groups with their mean outlines, whose product is the mean of their pictures' products."""

    def __init__(self, outlines: Array, numbers: Array, strata: Array) -> None:
        self.means, self.sizes = outlines, np.ones(len(outlines), np.float32)
        self.numbers, self.strata = np.arange(len(outlines)), strata
        self.uniform = False
        self.rng = np.random.default_rng(0)
        self.floor = _ALL_BUT_IDENTICAL * usual_distance(outlines)
        self._become(np.unique(numbers, return_inverse=True)[1])

    def keep(self, rows: Array) -> None:
        """Forgets all but these pictures and their groups."""
        kept, self.numbers = np.unique(self.numbers[rows], return_inverse=True)
        self.means, self.sizes, self.strata = self.means[kept], self.sizes[kept], self.strata[rows]

    def gather(self, clearly: bool, enough: float) -> None:
        """Searches again and again, while that joins a large enough share of the groups."""
        for turn in range(_MOST_ROUNDS):
            if self.join(clearly, by_class=turn % 3 < 2) < enough:
                break

    def join(self, clearly: bool, by_class: bool) -> float:
        """Searches once, joins near groups, and gives the share of the groups that is gone."""
        count = len(self.means)
        if count < 3:
            return 0
        firsts = np.unique(self.numbers, return_index=True)[1]
        near, alone = [], []
        for hood in neighbourhoods(self.means, self.rng, self.strata[firsts] if by_class else None):
            near.append(hood.pairs(hood.near(clearly)))
            alone.append(hood.pairs(hood.alone(self.floor)))
        numbers = self.numbers
        for found in (near, alone):  # In turn, so that a class which stands alone keeps its groups.
            pairs = firsts[np.concatenate(found)]
            numbers = joined(numbers, pairs, self.strata)
            self.uniform |= clearly and bool(np.diff(numbers[pairs]).any())
        self._become(numbers)
        return 1 - len(self.means) / count

    def _become(self, numbers: Array) -> None:
        into = np.empty(len(self.means), int)
        into[self.numbers] = numbers
        firsts = np.unique(into, return_index=True)[1]
        others = np.delete(np.arange(len(into)), firsts)
        if len(others):
            sizes = np.bincount(into, self.sizes).astype(np.float32)
            shares = (self.sizes / sizes[into])[:, None]
            means = self.means[firsts]
            means *= shares[firsts]
            for block in blocks(means, len(others)):
                rows = others[block]
                posed = aligned(self.means[rows], self.means[firsts[into[rows]]])
                np.add.at(means, into[rows], posed * shares[rows])
            self.means, self.sizes, self.numbers = means, sizes, numbers
