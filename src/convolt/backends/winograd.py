"""Winograd's algorithm as matrices, for any backend.

F(m, r) gives m outputs of an r-tap filter with m + r - 1 multiplications: evaluate both
polynomials at that many points, multiply, and interpolate. With the matrices named below,

    outputs = output · ((filter · taps) × (input · pixels))
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

Matrix: TypeAlias = tuple[tuple[float, ...], ...]

_POINTS = (
    (0,),
    (0, 1),
    (0, 1, -1),
    (0.375, -0.375, 1.25, -1.25),
    (0, 0.625, -0.625, 1.5, -1.5),
    (0.25, -0.25, 0.875, -0.875, 1.75, -1.75),
    (0, 1, -1, 2, -2, 0.5, -0.5),
    (0.25, -0.25, 0.625, -0.625, 1.125, -1.125, 2, -2),
    (0, 0.375, -0.375, 0.875, -0.875, 1.25, -1.25, 2.5, -2.5),
)
"""For each count, the multiples of 1/8 that magnify errors least. Infinity is a point too."""
MOST_POINTS = len(_POINTS) + 1


def is_precise(points: tuple[int, int], channels: int) -> bool:
    """Whether a tile keeps errors within about 5e-5 of the largest result.

    Each pair of points about doubles them, and they grow with the length of the sums.
    """
    return sum(points) <= (16 if min(points) <= 6 or channels < 128 else 14)


class Matrices(NamedTuple):
    input: Matrix
    filter: Matrix
    output: Matrix


@cache
def magnification(matrices: Matrices) -> float:
    """By how much these multiply the variance of errors made in the products, for random data."""
    pixels, taps, outputs = (np.square(matrix) for matrix in matrices)
    return float((outputs @ (pixels.sum(axis=1) * taps.sum(axis=1))).mean() / taps.shape[1])


class Phase(NamedTuple):
    """A filter of stride 1 on some of a tile's pixels, with some of its taps."""

    pixels: range
    taps: range
    outputs: range


@cache
def matrices(phases: tuple[Phase, ...]) -> Matrices:
    """The matrices for a sum of filters. A strided filter is the sum of its phases."""
    parts = [_matrices(len(phase.outputs), len(phase.taps)) for phase in phases]
    joined = []
    for blocks, places in zip(zip(*parts, strict=True), zip(*phases, strict=True), strict=True):
        columns = range(1 + max(map(max, places)))
        joined.append(
            tuple(
                tuple(row[used.index(x)] if x in used else 0.0 for x in columns)
                for block, used in zip(blocks, places, strict=True)
                for row in block
            )
        )
    return Matrices(joined[0], joined[1], transposed(joined[2]))


def _matrices(outputs: int, taps: int) -> list[list[list[float]]]:
    """Those of the input, the filter and the output, each with a row for each plane."""
    if taps == 1:
        return [np.eye(outputs).tolist(), [[1.0]] * outputs, np.eye(outputs).tolist()]
    points = _POINTS[outputs + taps - 3]

    def vanishing_at(roots: Sequence[float]) -> list[float]:
        coefficients = np.atleast_1d(np.poly(roots))[::-1].tolist()
        return [*coefficients, *[0.0] * (len(points) - len(roots))]

    def evaluation(terms: int) -> list[list[float]]:
        at_infinity = [float(power == terms - 1) for power in range(terms)]
        return [*([float(point**power) for power in range(terms)] for point in points), at_infinity]

    others = [[other for other in points if other != point] for point in points]
    scales = [float(np.prod(np.subtract(p, rest))) for p, rest in zip(points, others, strict=True)]
    kernel = zip(evaluation(taps), [*scales, 1], strict=True)
    return [
        [vanishing_at(roots) for roots in [*others, points]],
        [[x / scale for x in row] for row, scale in kernel],
        evaluation(outputs),
    ]


def transposed(matrix: Sequence[Sequence[float]]) -> Matrix:
    return tuple(zip(*matrix, strict=True))
