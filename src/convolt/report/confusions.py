"""What to show of a confusion matrix, which may have a thousand classes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from convolt.graph import Array

_MOST_NAMED = 20
_MOST_PIXELS = 300


def row_shares(confusion: Array) -> Array:
    """Each count as a share of its true class, so that a rare class shows as well as any."""
    shares: Array = confusion / confusion.sum(1, keepdims=True).clip(1)
    return shares


def commonest_mistakes(confusion: Array) -> list[tuple[int, int]]:
    """The pairs (true class, predicted class) that are confused at all, commonest first."""
    pairs = np.argwhere(confusion)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    order = np.argsort(-confusion[pairs[:, 0], pairs[:, 1]], kind="stable")
    return [(true, predicted) for true, predicted in pairs[order].tolist()]


def named_classes(confusion: Array) -> list[int]:
    """As many classes as a matrix has room to name: all of them, or the most confused first."""
    confused = [index for pair in commonest_mistakes(confusion) for index in pair]
    largest = np.argsort(-confusion.sum(1), kind="stable").tolist()
    named = list(dict.fromkeys([*confused, *largest]))[:_MOST_NAMED]
    return named if len(confusion) > _MOST_NAMED else sorted(named)


def overview(confusion: Array) -> Array:
    """The row shares, small enough for a phone: where cells share a pixel, the largest shows."""
    starts = np.arange(0, len(confusion), math.ceil(len(confusion) / _MOST_PIXELS))
    return np.maximum.reduceat(np.maximum.reduceat(row_shares(confusion), starts), starts, 1)
