"""Code that applies a pair of Winograd's matrices to a grid of vectors, in few operations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convolt.backends.cpu.codegen.registers import Pointer, Register
from convolt.backends.cpu.ir.sizes import next_power_of_two, offset_of
from convolt.backends.winograd import Matrix, transposed


def transform(
    down: Matrix, across: Matrix, corner: Pointer, strides: Sequence[int], count: int
) -> Iterator[tuple[int, int, Register]]:
    """Yield each (row, column, value) of down · grid · acrossᵀ, for a grid of vectors in memory."""

    def load(row: int, column: int) -> Register:
        return (corner + offset_of([row, column], strides)).load(next_power_of_two(count), count)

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
    """Whether they differ only in some of their signs, and have terms enough to gain by that."""
    ratios = [y / x if x else 0 for x, y in zip(first, second, strict=True) if x or y]
    return len(ratios) > 2 and set(ratios) == {1, -1}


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
