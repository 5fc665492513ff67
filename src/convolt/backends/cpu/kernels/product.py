"""The register-tiled product, which computes every contraction.

for each block of depth:                   so that its inputs stay in the cache
    for each plane, block of rows, panel of columns, and tile of the block:
        accumulators = 0
        for each step of depth:
            accumulators += elements of a × vectors of b
        store the accumulators
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from convolt.backends.cpu import cost
from convolt.backends.cpu.emitter import Variable
from convolt.backends.cpu.kernels.base import (
    KernelEmitter,
    KernelOp,
    dot,
    pieces,
    run_pieces,
    total,
    unravel,
)
from convolt.backends.cpu.kernels.contraction import Axis, Contraction
from convolt.backends.cpu.registers import Index, Pointer, Register


@dataclass(frozen=True)
class Product(KernelOp):
    """One or more contractions of the same two inputs, which together fill the result."""

    name: str
    contractions: tuple[Contraction, ...]
    direct_flops: int | None = None

    @property
    def title(self) -> str:
        return self.name

    @property
    def multiply_adds(self) -> int:
        return sum(contraction.multiply_adds for contraction in self.contractions)

    @property
    def flops(self) -> int:
        return self.direct_flops or super().flops

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        for contraction in self.contractions:
            Multiplication(e, contraction, e.count, e.planned).emit(buffers, e.fresh)


class Multiplication:
    """The code for one contraction over `count` samples, of at most `planned`."""

    def __init__(
        self, e: KernelEmitter, contraction: Contraction, count: Index, planned: int
    ) -> None:
        self.e, self.count, self.planned = e, count, planned
        self.product = contraction.merged()
        self.tile = cost.best_tile(self.product, planned, e.target)
        self.cut, self.step = cost.depth_block(self.product, planned, e.target)

    def _extent(self, axis: Axis) -> Index:
        return axis.size if axis.size >= 0 else self.count * -axis.size

    def emit(self, buffers: Sequence[Pointer], fresh: Register, shared: bool = True) -> None:
        e, product = self.e, self.product
        origin = [buffer + offset for buffer, offset in zip(buffers, product.offsets, strict=True)]
        cut, step = self.cut, self.step
        outer, split, inner = product.depth[:cut], product.depth[cut], product.depth[cut + 1 :]
        whole = step >= total(split.size, self.planned)
        blocks = 1 if whole else run_pieces(self._extent(split), step)
        with e.nest([*map(self._extent, outer), blocks]) as (*place, block):
            length = self._extent(split)
            if not whole:
                length = e.index(length - block * step).at_most(step)
            first: Register | None = None  # None: no earlier sums are ever in the result.
            if cut or not whole or split.size < 0:
                first = e.index(dot([*place, block], [1] * (cut + 1))).equals(0)
                first = first & fresh if product.depth[0].size < 0 else first
            start = _moved(origin, [*place, block * step], [*outer, split])
            self._tiles(
                start, [(length, split), *((axis.size, axis) for axis in inner)], first, shared
            )

    def _tiles(
        self,
        origin: list[Pointer],
        depth: list[tuple[Index, Axis]],
        first: Register | None,
        shared: bool,
    ) -> None:
        e, product, tile = self.e, self.product, self.tile
        steps = [*[1] * (len(product.rows) - 2), tile.lines, tile.height]
        grid = [run_pieces(self._extent(x), n) for x, n in zip(product.rows, steps, strict=True)]
        tiles: Index = 1
        most = 1
        for axis, step, size in zip(product.rows, steps, grid, strict=True):
            tiles *= size
            most *= pieces(total(axis.size, self.planned), step)
        blocks = pieces(most, cost.tiles_per_block(product, tile, self.planned, e.target))
        per_block = pieces(most, blocks)
        panels = pieces(product.columns, tile.width)
        sizes = [*(axis.size for axis in product.planes), blocks, panels, per_block]
        panel_stride = product.panel[1] if product.panel else tile.width
        across = Axis(panels, tile.width * product.depthwise, panel_stride, tile.width)

        with (e.share if shared else e.nest)(sizes) as (*plane, block, panel, member):
            number = block * per_block + member
            with e.when(number < tiles):
                place = unravel(number, grid)
                corner = [index * step for index, step in zip(place, steps, strict=True)]
                at = _moved(
                    origin, [*plane, *corner, panel], [*product.planes, *product.rows, across]
                )
                ahead = None
                if product.panel and cost.streams_weights(product, e.target):
                    ahead = at[1] + panel_stride + member * (self.step * depth[0][1].b // per_block)
                for width in e.cases(panel, product.columns, tile.width):
                    body = _Body(self, depth, width, first, ahead, per_block)
                    self._rows(body, at, place[-1])

    def _rows(self, body: _Body, at: list[Pointer], place: Index) -> None:
        """A whole tile, or what is left at the end of the last axis of rows."""
        e, axis, height = self.e, self.product.rows[-1], self.tile.height
        if axis.size > 0 or axis.size % height == 0:
            for rows in e.cases(place, abs(axis.size), height):
                body.emit(at, rows)
            return
        left = e.index(self._extent(axis) - place * height)
        with e.when(left >= height):
            body.emit(at, height)
        with e.when(left < height), e.loop(left) as row:
            body.emit(_moved(at, [row], [axis]), 1)


@dataclass(frozen=True)
class _Body:
    """The code for one tile: the innermost loops."""

    owner: Multiplication
    depth: list[tuple[Index, Axis]]
    width: int
    first: Register | None
    ahead: Pointer | None
    """Where this tile's share of the next panel starts, if that should be prefetched."""
    sharers: int

    def emit(self, at: list[Pointer], height: int) -> None:
        e, product, tile = self.owner.e, self.owner.product, self.owner.tile
        lines, line = product.rows[-2:]
        rows = [
            (i * lines.a + j * line.a, i * lines.c + j * line.c)
            for i, j in itertools.product(range(tile.lines), range(height))
        ]
        vectors = [(x, min(tile.lanes, self.width - x)) for x in range(0, self.width, tile.lanes)]
        *outer, (length, last) = self.depth
        # Small tiles take turns on several sets of accumulators, to hide the latency of each add.
        turns = cost.accumulator_sets(len(rows) * len(vectors), last.size)
        zero = e.constant(0, lanes=tile.lanes)
        sums = [[[e.variable(zero) for _ in vectors] for _ in rows] for _ in range(turns)]

        with e.nest([size for size, _ in outer]) as place:
            start = _moved(at, place, [axis for _, axis in outer])
            stride = last.size if tile.unrolled else turns
            done: Index = length - length // stride * stride if stride > 1 else 0
            for begin, end, count in ((0, length - done, stride), (length - done, length, 1)):
                if count == stride or done != 0:
                    with e.loop(end, begin, count) as step:
                        a, b, _ = _moved(start, [step], [last])
                        if self.ahead:
                            walked = dot([*place, step], [axis.b for _, axis in self.depth])
                            (self.ahead + walked // min(self.sharers, tile.vectors)).prefetch()
                        self._accumulate(a, b, rows, vectors, count, sums)
                if stride == 1:
                    break

        places = [
            (at[2] + offset + column, count, [turn[row][vector] for turn in sums])
            for row, (_, offset) in enumerate(rows)
            for vector, (column, count) in enumerate(vectors)
        ]
        if self.first:
            with e.when(~self.first):
                for target, count, (variable, *_) in places:
                    variable.set(variable.get() + target.load(tile.lanes, count))
        for target, count, variables in places:
            target.store(sum(variable.get() for variable in variables), count)

    def _accumulate(
        self,
        a: Pointer,
        b: Pointer,
        rows: list[tuple[int, int]],
        vectors: list[tuple[int, int]],
        steps: int,
        sums: list[list[list[Variable]]],
    ) -> None:
        """A few steps of depth. Each element of `a` is loaded once, for all that meet it."""
        product, lanes = self.owner.product, self.owner.tile.lanes
        last = self.depth[-1][1]
        meetings = defaultdict(list)
        for step, (row, (offset, _)) in itertools.product(range(steps), enumerate(rows)):
            meetings[offset + step * last.a].append((step, row))

        @cache
        def weights(step: int, column: int, count: int) -> Register:
            # Panels are padded to whole vectors; the lanes past the end are never stored.
            return (b + step * last.b + column).load(lanes, lanes if product.panel else count)

        for offset in sorted(meetings) if self.owner.tile.unrolled else meetings:
            shared = None if product.depthwise else (a + offset).broadcast(lanes)
            for vector, (column, count) in enumerate(vectors):
                element = shared or (a + offset + column).load(lanes, count)
                for step, row in meetings[offset]:
                    into = sums[step % len(sums)][row][vector]
                    into.set(element.multiply_add(weights(step, column, count), into.get()))


def _moved(
    pointers: Sequence[Pointer], indices: Sequence[Index], axes: Sequence[Axis]
) -> list[Pointer]:
    """The places in a, b and c that lie these indices further along these axes."""
    return [
        pointer + dot(indices, [axis[array] for axis in axes])
        for array, pointer in enumerate(pointers, start=1)
    ]
