"""A linear head on several blocks of frozen features, each with a penalty of its own.

It is ridge regression in its dual form, where a block is a matrix of products between rows. What
the head would say of a group of rows, had it not learned from them, has a closed form. So has the
gradient of that error, which the blocks' weights follow.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convolt.data.splits import TooFewPictures, folds
from convolt.graph import Array

_PENALTY = 0.1
"""To start from, for features whose variances add up to 1."""
_STEPS, _FIRST_STEP = 8, 0.7
"""On the weights' logarithms. A step is halved whenever it turns back."""
_PULL, _PULL_ON_PENALTY = 0.4, 0.08
"""Towards the first weights. The data pulls with the number of its groups."""
_LEAST_DEVIATION = 0.2
"""As a share of its block's mean one. A feature that hardly varies must not be blown up."""
_MOST_EXACT = 3000


class Block(NamedTuple):
    width: int
    weight: float = 1.0
    """What is expected of it, before the data is seen."""


class Head(NamedTuple):
    kernel: Array
    bias: Array

    def __call__(self, features: Array) -> Array:
        return np.asarray(features @ self.kernel + self.bias, np.float32)


class Weighting(NamedTuple):
    weights: Array
    """One for each block, and then the penalty."""
    unexplained: float
    """The squared error on groups that were left out, as a share of the targets' variance."""


@dataclass(frozen=True, eq=False)
class Goal:
    """What a head is to learn, with a row for each picture."""

    targets: Array
    factors: Array
    """Of each row's error."""
    groups: Array
    strata: Array | None

    def select(self, rows: Array) -> Goal:
        strata = None if self.strata is None else self.strata[rows]
        return Goal(self.targets[rows], self.factors[rows], self.groups[rows], strata)

    @property
    def mean(self) -> Array:
        return np.asarray(self.factors @ self.targets / self.factors.sum())

    def splits(self, most: int, seed: int = 0) -> Iterator[tuple[Array, Array]]:
        """The rows to learn from and to hold back, in as many folds as the groups allow."""
        for count in range(most, 1, -1):
            with suppress(TooFewPictures):
                for held in folds(self.groups, self.strata, count, seed):
                    yield np.delete(np.arange(len(self.groups)), held), held
                return


class Ridge:
    """Its memory grows with the square of the rows, so these are a sample where there are many."""

    def __init__(self, features: Array, blocks: Sequence[Block], goal: Goal) -> None:
        self.blocks, self.goal, self.rows = blocks, goal, np.arange(len(features))
        self._mean, self._scales = features.mean(axis=0), features.std(axis=0)
        self._points = np.asarray(features - self._mean)
        self._products = np.empty((len(blocks), len(features), len(features)), np.float32)
        edges = np.cumsum([block.width for block in blocks])[:-1]
        parts = np.split(self._scales, edges), np.split(self._points, edges, axis=1)
        for scales, points, products in zip(*parts, self._products, strict=True):
            inverse = 1 / (scales + _LEAST_DEVIATION * scales.mean() + 1e-5)
            scales[:] = inverse / max(np.linalg.norm(scales * inverse), 1)
            points *= scales
            np.matmul(points, points.T, out=products)

    def weighting(self, rows: Array, blocks: slice = slice(None)) -> Weighting:
        """The weights with which these rows' groups best predict each other, by these blocks."""
        goal = self.goal.select(rows)
        products = self._products[blocks].take(rows, axis=1).take(rows, axis=2)
        expected = np.array([block.weight for block in self.blocks[blocks]])
        first = np.log(np.append(expected / expected.sum(), _PENALTY))
        pulls = np.append(np.full(len(expected), _PULL), _PULL_ON_PENALTY)
        targets, groups = np.asarray(goal.targets - goal.mean, np.float32), np.unique(goal.groups)
        logarithms, steps, last = first, np.full(len(first), _FIRST_STEP), np.zeros(len(first))
        for _ in range(_STEPS + 1):
            weights = np.exp(logarithms).astype(np.float32)
            inverse = np.linalg.inv(_system(products, weights, goal.factors))
            error, slopes = _left_out_error(inverse, targets, goal)
            by_weight = np.append(
                products.reshape(len(products), -1) @ slopes.ravel(),
                slopes.diagonal() @ (1 / goal.factors),
            )
            slope = len(groups) * weights * by_weight / error + pulls * (logarithms - first)
            steps = np.where(slope * last < 0, steps / 2, steps)
            logarithms, last = logarithms - steps * np.sign(slope), slope
        variance = float(goal.factors @ np.vecdot(targets, targets))
        return Weighting(weights, error / variance if variance else 1)

    def head(self, rows: Array, weights: Array) -> Head:
        """Learned from these rows."""
        goal = self.goal.select(rows)
        system = _system(self._products, weights, self.goal.factors)[np.ix_(rows, rows)]
        duals = np.zeros(self.goal.targets.shape, np.float32)
        duals[rows] = np.linalg.solve(system, goal.targets - goal.mean)
        return self._head(self._points, duals, weights, goal.mean)

    def head_of_all(self, features: Array, goal: Goal, weights: Array) -> Head:
        """Learned from any number of other rows, within the span of a few thousand of them."""
        spread, count = self._spread(weights), len(features)
        some = np.sort(np.random.default_rng(0).permutation(count)[:_MOST_EXACT])
        basis = (features[some] - self._mean) * self._scales
        weighted = (basis * spread).T
        system = weights[-1] * (basis @ weighted + 1).astype(float)
        sums = np.zeros((len(some), goal.targets.shape[1]))
        for rows in np.array_split(np.arange(count), -(-count // _MOST_EXACT)):
            roots = np.sqrt(goal.factors[rows, None], dtype=float)
            products = roots * ((features[rows] - self._mean) * self._scales @ weighted + 1)
            system += products.T @ products
            sums += products.T @ (roots * (goal.targets[rows] - goal.mean))
        system[np.diag_indices(len(some))] *= 1 + 1e-8  # Copies would make it singular.
        duals = np.linalg.solve(system, sums).astype(np.float32)
        return self._head(basis, duals, weights, goal.mean)

    def _head(self, points: Array, duals: Array, weights: Array, mean: Array) -> Head:
        kernel = points.T @ duals * (self._spread(weights) * self._scales)[:, None]
        return Head(kernel, mean + duals.sum(axis=0) - self._mean @ kernel)

    def _spread(self, weights: Array) -> Array:
        return np.repeat(weights[:-1], [block.width for block in self.blocks])


def _system(products: Array, weights: Array, factors: Array) -> Array:
    """The 1 that is added to every product stands for the bias."""
    system: Array = np.tensordot(weights[:-1], products, 1) + 1
    system[np.diag_indices(len(system))] += weights[-1] / factors
    return system


def _left_out_error(inverse: Array, targets: Array, goal: Goal) -> tuple[float, Array]:
    """The error when each group is left out in turn, and its gradient for the inverted matrix."""
    duals, factors, own = inverse @ targets, goal.factors[:, None], inverse.diagonal()[:, None]
    residuals = duals / own
    upstream = factors * residuals / own
    mixed = inverse * np.vecdot(upstream, residuals)
    names, sizes = np.unique(goal.groups, return_counts=True)
    for name in names[sizes > 1]:
        rows = np.flatnonzero(goal.groups == name)
        within = np.linalg.inv(inverse[np.ix_(rows, rows)])
        residuals[rows] = within @ duals[rows]
        upstream[rows] = within @ (factors[rows] * residuals[rows])
        mixed[:, rows] = inverse[:, rows] @ (upstream[rows] @ residuals[rows].T)
    slopes = 2 * (mixed @ inverse - inverse @ upstream @ duals.T)
    return float(np.sum(factors * residuals**2)) + 1e-12, slopes
