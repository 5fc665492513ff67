"""Holding pictures back for validation, with every group whole."""

from __future__ import annotations

import numpy as np

from convolt import errors
from convolt.data.groups import Groups, find_groups
from convolt.data.memory import take
from convolt.graph import Array

_ENOUGH_GROUPS = 10
_NEEDS_TWO = "a validation part needs a class with two different pictures that are not of one group"


class TooFewPictures(ValueError):
    """Nothing can be held back without leaving a class with nothing to train on."""


def split(
    pictures: Array,
    labels: Array | None,
    fraction: float,
    seed: int = 0,
    *,
    rows: Array | None = None,
) -> tuple[Array, Array]:
    """The row numbers to train on and to validate on, with copies and look-alikes on one side.

    `labels` has a class for each of `pictures`, or is None. With `rows`, only those are split.
    """
    pictures = np.asarray(pictures)
    if pictures.ndim == 3:
        pictures = pictures[..., None]
    strata = None if labels is None else np.asarray(labels)
    if strata is not None and strata.shape != (len(pictures),):
        raise errors.invalid("the labels' shape", strata.shape, f"({len(pictures)},)")
    if rows is None or np.array_equal(rows, np.arange(len(pictures))):
        return hold_out(find_groups(pictures, None, strata), strata, fraction, seed)
    strata = None if strata is None else strata[rows]
    kept, held = hold_out(find_groups(take(pictures, rows), None, strata), strata, fraction, seed)
    return rows[kept], rows[held]


def hold_out(
    groups: Groups | Array, strata: Array | None, fraction: float, seed: int = 0
) -> tuple[Array, Array]:
    """The rows to train on, and about `fraction` of each class to validate on.

    Groups stay whole, and every class keeps one to train on. `strata` has each row's class.
    """
    errors.number("the validation fraction", fraction, above=0, below=1)
    table, rng = _Table(groups, strata), np.random.default_rng(seed)
    # Large groups, and those of several classes, upset the shares. Many groups even themselves out.
    draws = [_draw(table, fraction, rng) for _ in range(min(32, 1 + 2**14 // len(table.sizes)))]
    if not (draws := [chosen for chosen in draws if len(chosen)]):
        raise TooFewPictures(_NEEDS_TWO)
    held = np.isin(table.group, min(draws, key=table.imbalance))
    return np.flatnonzero(~held), np.flatnonzero(held)


def _draw(table: _Table, fraction: float, rng: np.random.Generator) -> Array:
    """Random groups to hold back, or none if none can be spared."""
    order = table.queue(fraction, rng)
    order = order[~np.isin(order, table.last_of_each_class(order))]
    if not len(order):
        return order
    shares = np.cumsum(table.sizes[order]) / len(table.group)
    # Misses count as ratios: for a tenth, a sixth is nearer than a fiftieth.
    affordable = shares[: max(1, np.searchsorted(shares, max(2 * fraction, 1 / 3), side="right"))]
    count = np.abs(np.log(affordable / fraction)).argmin() + 1
    # A score on a few large groups says little, so more are held while training can spare them.
    wanted = min(_ENOUGH_GROUPS, round(fraction * len(table.group)))
    spare = np.searchsorted(shares, min(2 * fraction, 1 / 3), side="right")
    firsts = table.first_of_each_class(order[:wanted])
    every_class = firsts[shares[firsts] <= 0.5].max(initial=0) + 1
    return np.asarray(order[: max(count, min(wanted, spare), every_class)])


def folds(groups: Groups | Array, strata: Array | None, count: int, seed: int = 0) -> list[Array]:
    """The rows that each of `count` folds holds back, alike in size and classes.

    Groups stay whole. No fold takes all of a class, so a class of one group is in no fold.
    """
    errors.whole("the number of folds", count, 2)
    table = _Table(groups, strata)
    order = np.random.default_rng(seed).permutation(len(table.sizes))
    order = order[np.argsort(-np.log2(table.sizes[order]).astype(int), kind="stable")]
    if count > len(order):
        raise TooFewPictures(f"{count} folds need as many groups, and there are {len(order)}")
    fold = np.full(len(order), -1)
    held, sizes = np.zeros((count, len(table.totals))), np.zeros(count)
    for group in order:  # The large ones first, so that the small ones can even things out.
        classes, counts = table.members(group)
        totals = table.totals[classes]
        crowding = held[:, classes] @ (counts / totals) + sizes * 1e-12
        crowding[(held[:, classes] + counts == totals).any(axis=1)] = np.inf
        if np.isfinite(crowding[best := crowding.argmin()]):
            fold[group] = best
            held[best, classes] += counts
            sizes[best] += table.sizes[group]
    if not sizes.all():
        raise TooFewPictures(
            f"{count} folds need as many groups that can be held back, "
            f"and there are {np.count_nonzero(sizes)}"
        )
    return [np.flatnonzero(fold[table.group] == number) for number in range(count)]


class _Table:
    """How many pictures of each class each group has. Only the cells above zero are kept."""

    def __init__(self, groups: Groups | Array, strata: Array | None) -> None:
        numbers = groups.numbers if isinstance(groups, Groups) else groups
        strata = np.zeros(len(numbers), int) if strata is None else strata
        if len(numbers) < 2:
            raise TooFewPictures(_NEEDS_TWO)
        _, self.group, self.sizes = np.unique(numbers, return_inverse=True, return_counts=True)
        _, classes, self.totals = np.unique(strata, return_inverse=True, return_counts=True)
        cells, self._counts = np.unique(self.group * len(self.totals) + classes, return_counts=True)
        self._groups, self._classes = np.divmod(cells, len(self.totals))
        self._starts = np.searchsorted(self._groups, np.arange(len(self.sizes) + 1))
        by_share = np.lexsort((-self._counts / self.totals[self._classes], self._groups))
        self.line = self._classes[by_share[self._starts[:-1]]]
        """The class of which each group has the greatest share."""

    def members(self, group: int) -> tuple[Array, Array]:
        """A group's classes, and its number of pictures of each."""
        cells = slice(self._starts[group], self._starts[group + 1])
        return self._classes[cells], self._counts[cells]

    def queue(self, fraction: float, rng: np.random.Generator) -> Array:
        """The groups in a random order, of which any beginning has the classes in proportion.

        Each class's line is shuffled, and the lines are merged by the share of each passed.
        """
        totals = np.bincount(self.line, self.sizes)
        # Unusually large groups go to the back if they would fill their class's share, or a third
        # of the whole. The others have equal chances: favouring small ones would bias the score.
        room = fraction * np.minimum(totals[self.line], totals.sum() / 3)
        usual = np.quantile(self.sizes, 0.5, method="lower")
        excess = np.ceil(np.log2(self.sizes / np.maximum(room, 2 * usual))).clip(0)
        order = rng.permutation(len(self.sizes))
        order = order[np.lexsort((excess[order], self.line[order]))]
        sizes, line = self.sizes[order], self.line[order]
        ahead = np.cumsum(sizes) - sizes - (np.cumsum(totals) - totals)[line]
        # The first of a line counts as one picture, so that large groups keep no class out.
        passed = (ahead + np.where(ahead, sizes, 1) / 2) / totals[line]
        return order[np.lexsort((rng.random(len(order)), passed))]

    def imbalance(self, groups: Array) -> float:
        """Least where these groups have the classes in the proportions of all pictures."""
        inside = np.isin(self._groups, groups)
        counts = np.bincount(self._classes[inside], self._counts[inside], len(self.totals))
        return float(np.sum((counts / counts.sum()) ** 2 / self.totals))

    def first_of_each_class(self, order: Array) -> Array:
        """Places in `order`, which need not hold every group, nor so every class."""
        places = np.full(len(self.sizes), len(order))
        places[order] = np.arange(len(order))
        first = np.full(len(self.totals), len(order))
        np.minimum.at(first, self._classes, places[self._groups])
        return np.asarray(first[first < len(order)])

    def last_of_each_class(self, order: Array) -> Array:
        last = np.zeros(len(self.totals), int)
        np.maximum.at(last, self._classes, np.argsort(order)[self._groups])
        return order[last]
