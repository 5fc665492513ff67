"""Turns vectors of floats into 16-bit integers and a scale, for the integer dot products.

Each vector is scaled to a Euclidean length of 32,767. By the Cauchy–Schwarz inequality, no sum of
products of two such vectors can overflow 32 bits, whatever the numbers. A vector that holds NaN or
infinity, or whose squares overflow, gets such a scale, and so do all of its results.

Two neighbours along the depth share a 32-bit word, which is what the instructions multiply.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from convolt.backends.cpu.codegen.emitter import Emitter
from convolt.backends.cpu.codegen.registers import Index, Pointer, Register
from convolt.backends.cpu.ir.contraction import Axis
from convolt.backends.cpu.ir.elements import FLOAT32, INT32, UINT16
from convolt.backends.cpu.ir.sizes import next_power_of_two, offset_of, strides_of

_LENGTH = 32_767
_LEAST_SQUARES = 2.0**-110
"""Added to each sum of squares: it covers those that underflow, and keeps zeros from dividing."""
_ROUNDER = 1.5 * 2**23
"""Adding this rounds a float to an integer, which lands in its low bits."""


def quantize_columns(
    e: Emitter,
    read: Callable[[Index], Iterable[Register]],
    depth: Index,
    targets: Sequence[Pointer],
    width: int,
    *,
    past_cache: bool = False,
) -> None:
    """Fill panels with a row of scales, and then a row for each pair of depth.

    `read` gives a row's vectors, one for each of the targets.
    """
    squares = [e.local(e.constant(0, lanes=e.target.lanes)) for _ in targets]
    with e.loop(depth) as row:
        for total, x in zip(squares, read(row), strict=True):
            total.set(x.multiply_add(x, total.get()))
    factors = []
    for total, target in zip(squares, targets, strict=True):
        scale = _scale(total.get())
        target.as_type(FLOAT32).store(scale, past_cache=past_cache)
        factors.append(scale.like(1) / scale)

    def store(pair: Index, first: Iterable[Register], second: Iterable[Register | None]) -> None:
        for x, y, factor, target in zip(first, second, factors, targets, strict=True):
            words = _rounded(x, factor) & 0xFFFF
            words = words | _rounded(y, factor) << 16 if y else words
            (target.as_type(INT32) + (pair + 1) * width).store(words, past_cache=past_cache)

    with e.loop(pairs := depth // 2) as pair:
        store(pair, read(2 * pair), read(2 * pair + 1))
    if not isinstance(depth, int) or depth % 2:
        with e.when(2 * pairs < depth):
            store(pairs, read(2 * pairs), [None] * len(targets))


def quantize_rows(
    e: Emitter,
    rows: Sequence[Pointer],
    depth: Sequence[Axis],
    scales: Pointer,
    target: Pointer,
    stride: int,
) -> None:
    """Write each row `stride` words after the last. Up to a vector of zeros may follow its end."""
    lanes, sizes = e.target.lanes, tuple(axis.size.fixed for axis in depth)
    steps = [axis.a for axis in depth[:-1]]
    squares = [e.local(e.constant(0, lanes=lanes)) for _ in rows]
    with e.nest(sizes[:-1]) as place:
        for start, count in e.spans(sizes[-1], lanes):
            offset = offset_of(place, steps) + start
            for total, row in zip(squares, rows, strict=True):
                x = (row + offset).load(lanes, count)
                total.set(x.multiply_add(x, total.get()))
    factors = e.reserve(FLOAT32, len(rows) + lanes)
    for first in range(0, len(rows), lanes):
        totals = [total.get() for total in squares[first : first + lanes]]
        scale = _scale(across_lanes(totals, Register.__add__))
        (scales + first).store(scale, min(lanes, len(rows) - first))
        (factors + first).store(scale.like(1) / scale)
    with e.nest(sizes[:-1]) as place:
        for start, count in e.spans(sizes[-1], 2 * lanes):
            offset, size = offset_of(place, steps) + start, max(2, next_power_of_two(count))
            halves = target.as_type(UINT16) + offset_of(place, strides_of(sizes)[:-1]) + start
            for number, row in enumerate(rows):
                x, factor = (row + offset).load(size, count), (factors + number).broadcast(size)
                (halves + 2 * number * stride).store(_rounded(x, factor))


def _scale(squares: Register) -> Register:
    return (squares + _LEAST_SQUARES).intrinsic("sqrt") * (1 / _LENGTH)


def _rounded(x: Register, factor: Register) -> Register:
    return x.multiply_add(factor, _ROUNDER).convert("bitcast", "i32")


def across_lanes(vectors: list[Register], join: Callable[..., Register]) -> Register:
    """A vector whose lane i joins all the lanes of `vectors[i]`."""
    lanes = vectors[0].lanes
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors[::2], [*vectors[1::2], None], strict=False)
        evens, odds = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
        vectors = [join(a.shuffle(evens, b), a.shuffle(odds, b)) for a, b in pairs]
    return vectors[0]
