"""Prepares floats for products in pairs, which put a processor's idle adders to work.

By Winograd's identity for inner products, two additions stand in for one of two multiplications:

    a₁b₁ + a₂b₂ = (a₁ + b₂)(a₂ + b₁) − a₁a₂ − b₁b₂

The sum of the a₁a₂ is a row's *excess*, and that of the b₁b₂ a column's. Each is worked out once.
Adding a to b would lose the digits of the smaller, so each vector is first scaled to a largest
value of 1. The depth is cut into thirds: two make the pairs, and the last is multiplied as usual.
That keeps two adders and two multipliers equally busy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from convolt.backends.cpu.codegen.emitter import Emitter
from convolt.backends.cpu.codegen.registers import Index, Pointer, Register
from convolt.backends.cpu.ir.contraction import Axis
from convolt.backends.cpu.ir.elements import FLOAT32
from convolt.backends.cpu.ir.sizes import ceil_div, offset_of, strides_of
from convolt.backends.cpu.kernels.quantization import across_lanes

_SMALLEST = 2.0**-126


def pair_columns(
    e: Emitter,
    read: Callable[[Index], Iterable[Register]],
    depth: int,
    targets: Sequence[Pointer],
    width: int,
) -> None:
    """Fill panels with a row of scales, a row of excesses, and then the thirds' rows in turns."""
    zero, third = e.constant(0, lanes=e.target.lanes), ceil_div(depth, 3)
    largest, excesses = ([e.local(zero) for _ in targets] for _ in range(2))
    with e.loop(depth) as row:
        for most, x in zip(largest, read(row), strict=True):
            most.set(most.get().at_least(x.intrinsic("fabs")))
    factors = [_inverse(most.get()) for most in largest]

    def scaled(row: Index) -> list[Register]:
        inside, line = e.index(row) < depth, read(e.index(row).at_most(depth - 1))
        return [x * inside.choose(factor, 0) for x, factor in zip(line, factors, strict=True)]

    with e.loop(third) as step:
        lines = (scaled(step + part * third) for part in range(3))
        for target, excess, *three in zip(targets, excesses, *lines, strict=True):
            excess.set(three[0].multiply_add(three[1], excess.get()))
            for part, x in enumerate(three):
                (target + step * (3 * width) + (2 + part) * width).store(x)
    for target, most, excess in zip(targets, largest, excesses, strict=True):
        target.store(most.get())
        (target + width).store(excess.get())


def pair_rows(
    e: Emitter,
    rows: Sequence[Pointer],
    depth: Sequence[Axis],
    headers: tuple[Pointer, Pointer],
    target: Pointer,
    stride: int,
) -> None:
    """Write each row `stride` floats after the last, and its scale and excess into the headers."""
    lanes, sizes = e.target.lanes, tuple(axis.size.fixed for axis in depth)
    steps, size = [axis.a for axis in depth[:-1]], math.prod(sizes)
    zero, third = e.constant(0, lanes=lanes), ceil_div(size, 3)
    largest, excesses = ([e.local(zero) for _ in rows] for _ in range(2))
    copies = [target + number * stride for number in range(len(rows))]
    with e.nest(sizes[:-1]) as place:
        for start, count in e.spans(sizes[-1], lanes):
            offset = offset_of(place, steps) + start
            for most, row in zip(largest, rows, strict=True):
                most.set(most.get().at_least((row + offset).load(lanes, count).intrinsic("fabs")))
    factors = e.reserve(FLOAT32, len(rows) + lanes)
    for first in range(0, len(rows), lanes):
        scale = across_lanes([x.get() for x in largest[first : first + lanes]], Register.at_least)
        (headers[0] + first).store(scale, min(lanes, len(rows) - first))
        (factors + first).store(_inverse(scale))
    with e.nest(sizes[:-1]) as place:
        for start, count in e.spans(sizes[-1], lanes):
            offset, new = (offset_of(place, x) + start for x in (steps, strides_of(sizes)[:-1]))
            for number, (row, copy) in enumerate(zip(rows, copies, strict=True)):
                x = (row + offset).load(lanes, count) * (factors + number).broadcast(lanes)
                (copy + new).store(x)
    for copy in copies if size % 3 else ():
        (copy + size).store(0, 2)
    for start, count in e.spans(third, lanes):
        for excess, copy in zip(excesses, copies, strict=True):
            a, b = ((copy + start + part * third).load(lanes, count) for part in (0, 1))
            excess.set(a.multiply_add(b, excess.get()))
    for first in range(0, len(rows), lanes):
        sums = across_lanes([x.get() for x in excesses[first : first + lanes]], Register.__add__)
        (headers[1] + first).store(sums, min(lanes, len(rows) - first))


def _inverse(scale: Register) -> Register:
    """A vector of zeros keeps the scale 0, so that its products are exactly 0."""
    return scale.like(1) / scale.at_least(_SMALLEST)
