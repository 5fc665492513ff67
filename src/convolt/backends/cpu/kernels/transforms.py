"""Winograd's transforms: their matrices, and code that applies a pair of them to a grid.

F(m, r) gives m outputs of an r-tap filter with m + r - 1 multiplications: evaluate both
polynomials at that many points, multiply, and interpolate. With the matrices named below,

    outputs = output · ((kernel · taps) × (input · pixels))
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from convolt.backends.cpu.kernels.base import dot, lanes_for
from convolt.backends.cpu.registers import Pointer, Register

Matrix: TypeAlias = tuple[tuple[float, ...], ...]

_PAIRS = ((1,), (0.625, 1.5), (1, 2, 0.5), (0.75, 1.25, 0.5, 2.25))
"""The points beside zero and infinity are pairs ±p: of each count, those that round best."""
MOST_POINTS = 2 + 2 * len(_PAIRS)
MOST_POINTS_OF_BOTH_AXES = 16
"""With so many, errors stay near 1e-5 of the largest result. Two more would triple them."""


class Matrices(NamedTuple):
    input: Matrix
    kernel: Matrix
    output: Matrix


class Phase(NamedTuple):
    """A filter of stride 1 on some of a tile's pixels, with some of its taps."""

    pixels: range
    taps: range
    outputs: range


@cache
def matrices(phases: tuple[Phase, ...]) -> Matrices:
    """For the sum of several filters, each with planes of its own: that is how strides are done."""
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
    """Those of the input, the kernel and the output, each with a row for each plane."""
    if taps == 1:
        return [np.eye(outputs).tolist(), [[1.0]] * outputs, np.eye(outputs).tolist()]
    finite = outputs + taps - 2
    pairs = _PAIRS[max(finite // 2 - 1, 0)]
    points = [0, *(sign * point for point in pairs for sign in (1, -1))][:finite]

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


def transform(
    down: Matrix, across: Matrix, corner: Pointer, strides: Sequence[int], count: int
) -> Iterator[tuple[int, int, Register]]:
    """Yield each (row, column, value) of down · grid · acrossᵀ, for a grid of vectors in memory."""

    def load(row: int, column: int) -> Register:
        return (corner + dot([row, column], strides)).load(lanes_for(count), count)

    columns = [
        _apply(down, [load(row, column) for row in range(len(down[0]))])
        for column in range(len(across[0]))
    ]
    for row, line in enumerate(zip(*columns, strict=True)):
        for column, value in enumerate(_apply(across, list(line))):
            yield row, column, value


def _apply(matrix: Matrix, values: list[Register]) -> list[Register]:
    """Points come in pairs ±p, so neighbouring rows or columns often differ only in signs."""
    rows = [list(row) for row in matrix]
    columns = transposed(matrix)
    for j in range(len(columns) - 1):
        if _mirrored(columns[j], columns[j + 1]):
            values[j : j + 2] = values[j] + values[j + 1], values[j] - values[j + 1]
            for row in rows:
                row[j : j + 2] = (row[j] + row[j + 1]) / 2, (row[j] - row[j + 1]) / 2
    results: list[Register] = []
    while rows:
        row = rows.pop(0)
        if rows and _mirrored(row, rows[0]):
            pairs = list(zip(row, rows.pop(0), strict=True))
            same = _weighted([(x + y) / 2 for x, y in pairs], values)
            halves = [(x - y) / 2 for x, y in pairs]
            scale = next(half for half in reversed(halves) if half)
            opposite = _weighted([half / scale for half in halves], values)
            results += [_weighted([1, sign * scale], [same, opposite]) for sign in (1, -1)]
        else:
            results.append(_weighted(row, values))
    return results


def _mirrored(first: Sequence[float], second: Sequence[float]) -> bool:
    return sum(map(bool, first)) > 2 and list(map(abs, first)) == list(map(abs, second))


def _weighted(weights: Sequence[float], values: Sequence[Register]) -> Register:
    terms = [(weight, value) for weight, value in zip(weights, values, strict=True) if weight]
    (weight, value), *rest = sorted(terms, key=lambda term: term[0] != 1)
    result = value * weight
    for weight, value in rest:
        if abs(weight) == 1:
            result = result + value if weight > 0 else result - value
        else:
            result = value.multiply_add(weight, result)
    return result
