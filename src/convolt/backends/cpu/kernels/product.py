"""The register-tiled product, which computes every contraction.

for each block of depth:                   so that its inputs stay in the cache
    for each plane, block of rows, panel of columns, and tile of the block:
        accumulators = 0
        for each step of depth:
            accumulators += elements of a × vectors of b
        store the accumulators, or run the epilogue on them
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from convolt.backends.cpu import cost
from convolt.backends.cpu.kernels.base import (
    LINE_BYTES,
    KernelEmitter,
    KernelOp,
    dot,
    pieces,
    run_pieces,
    run_product,
    total,
    unravel,
)
from convolt.backends.cpu.kernels.contraction import Axis, Contraction
from convolt.backends.cpu.kernels.epilogue import Epilogue
from convolt.backends.cpu.kernels.microkernel import Accumulators
from convolt.backends.cpu.registers import Index, Pointer, Register
from convolt.backends.cpu.target import Target


@dataclass(frozen=True)
class Product(KernelOp):
    """One or more contractions of the same two inputs, which together fill the result."""

    name: str
    contractions: tuple[Contraction, ...]
    direct_flops: int | None = None
    epilogue: Epilogue | None = None

    @property
    def title(self) -> str:
        return self.name

    @property
    def multiply_adds(self) -> int:
        return sum(contraction.multiply_adds for contraction in self.contractions)

    @property
    def flops(self) -> int:
        return self.direct_flops or super().flops

    def scratch(self, target: Target, planned: int) -> int:
        return target.registers * target.lanes if self.epilogue else 0

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        for contraction in self.contractions:
            Multiplication(e, contraction, buffers, e.count, e.planned, self.epilogue).emit(e.fresh)


class Multiplication:
    """The code for one contraction over `count` samples, of at most `planned`.

    The buffers are a, b and c; or a, b and the rest of the epilogue's.
    """

    def __init__(
        self,
        e: KernelEmitter,
        contraction: Contraction,
        buffers: Sequence[Pointer],
        count: Index,
        planned: int,
        epilogue: Epilogue | None = None,
    ) -> None:
        self.e, self.buffers, self.epilogue = e, buffers, epilogue
        self.count, self.planned = count, planned
        self.product = product = contraction.merged(epilogue.is_even if epilogue else None)
        self.tile = tile = cost.blocks.best_tile(product, planned, e.target)
        self.cut, self.block_steps = cost.blocks.depth_block(product, planned, e.target)
        self.panel_stride = product.panel[1] if product.panel else tile.width
        self.row_steps = [*[1] * (len(product.rows) - 2), tile.lines, tile.height]
        sizes = (total(axis.size, planned) for axis in product.rows)
        tiles = math.prod(map(pieces, sizes, self.row_steps))
        self.block_tiles = pieces(
            tiles, pieces(tiles, cost.blocks.tiles_per_block(product, tile, e.target))
        )

    def _extent(self, axis: Axis) -> Index:
        return axis.size if axis.size >= 0 else self.count * -axis.size

    def emit(self, fresh: Register, *, shared: bool = True) -> None:
        e, product, step = self.e, self.product, self.block_steps
        *outer, split = product.depth[: self.cut + 1]
        whole = step >= total(split.size, self.planned)
        blocks = 1 if whole else run_pieces(self._extent(split), step)
        with e.nest([*map(self._extent, outer), blocks]) as (*place, block):
            lengths = [self._extent(axis) for axis in product.depth[self.cut :]]
            if not whole:
                lengths[0] = e.index(lengths[0] - block * step).at_most(step)
            first = None
            if outer or not whole or split.size < 0:
                first = e.index(sum(place, block)).equals(0)
                first = first & fresh if product.depth[0].size < 0 else first
            start = _Job(list(product.offsets), lengths, first)
            self._tiles(start.moved([*place, block * step], [*outer, split]), shared)

    def _tiles(self, job: _Job, shared: bool) -> None:
        e, product, tile = self.e, self.product, self.tile
        grid = list(map(run_pieces, map(self._extent, product.rows), self.row_steps))
        panels = pieces(product.columns, tile.width)
        across = Axis(panels, tile.width * product.depthwise, self.panel_stride, tile.width)
        tiles = run_product(grid)
        blocks = run_pieces(tiles, self.block_tiles)
        sizes = [*(axis.size for axis in product.planes), blocks, panels, self.block_tiles]
        with (e.share if shared else e.nest)(sizes) as (*plane, block, panel, member):
            number = block * self.block_tiles + member
            with e.when(number < tiles):
                place = unravel(number, grid)
                corner = [index * step for index, step in zip(place, self.row_steps, strict=True)]
                job = job.moved([*plane, *corner, panel], [*product.planes, *product.rows, across])
                for width in e.cases(panel, product.columns, tile.width):
                    self._rows(replace(job, member=member), place[-1], width)

    def _rows(self, job: _Job, place: Index, width: int) -> None:
        """A whole tile, or what is left at the end of the last axis of rows."""
        e, axis, height = self.e, self.product.rows[-1], self.tile.height
        if axis.size > 0 or axis.size % height == 0:
            for rows in e.cases(place, abs(axis.size), height):
                self._tile(job, rows, width)
            return
        left = e.index(self._extent(axis) - place * height)
        with e.when(left >= height):
            self._tile(job, height, width)
        with e.when(left < height):
            done: Index = 0
            for rows in cost.blocks.short_heights(axis.size, height):
                stop = left // rows * rows
                with e.loop(stop, done, rows) as row:
                    self._tile(job.moved([row], [axis]), rows, width)
                done = stop

    def _tile(self, job: _Job, height: int, width: int) -> None:
        e, product, tile = self.e, self.product, self.tile
        a, b = self.buffers[0] + job.offsets[0], self.buffers[1] + job.offsets[1]
        depth, (lines, line) = product.depth[self.cut :], product.rows[-2:]

        if e.prefetcher:
            e.prefetcher.advance(run_product([*job.lengths, tile.lines * height * width]))
        sums = Accumulators(e, product, tile, height, width)
        if job.first:
            sums.prefetch(self.buffers[2] + job.offsets[2], (lines.c, line.c))
        sums.multiply(a, b, depth, job.lengths, lambda done: self._prefetch(b, done, job, width))
        if self.epilogue:
            held, strides = self.buffers[-1], (height * tile.width, tile.width)
            sums.store(held, strides, padded=True)
            with e.loop(tile.lines) as index:
                corner, rows = job.offsets[2] + index * lines.c, line._replace(size=height)
                self.epilogue.emit(
                    e, self.buffers, held + index * strides[0], corner, rows, width, tile.width
                )
            return
        c = self.buffers[2] + job.offsets[2]
        if job.first:
            with e.when(~job.first):
                sums.add(c, (lines.c, line.c))
        sums.store(c, (lines.c, line.c))

    def _prefetch(self, b: Pointer, done: Index, job: _Job, width: int) -> None:
        """In each step of depth, which is `done` into this tile's b, ask for some of b early."""
        product, target = self.product, self.e.target
        if product.panel and cost.blocks.streams_weights(product, target):
            # Each tile of a block fetches its share of the next panel.
            share = self.block_steps * product.depth[self.cut].b // self.block_tiles
            start = b + self.panel_stride + job.member * share
            (start + done // min(self.block_tiles, self.tile.vectors)).prefetch()
        elif ahead := cost.blocks.steps_ahead(product) * (not self.e.alone):
            start = b + done + ahead * product.depth[-1].b
            for column in range(0, width, LINE_BYTES // 4):
                (start + column).prefetch()


@dataclass(frozen=True)
class _Job:
    """Where the loops have got to."""

    offsets: list[Index]
    """In a, b and c."""
    lengths: list[Index]
    """Of the axes of depth, in this block."""
    first: Register | None
    """Whether the result holds no earlier sums yet; None if it never does."""
    member: Index = 0
    """The tile's number in its block of rows."""

    def moved(self, indices: Sequence[Index], axes: Sequence[Axis]) -> _Job:
        offsets = [
            offset + dot(indices, [axis[array] for axis in axes])
            for array, offset in enumerate(self.offsets, start=1)
        ]
        return replace(self, offsets=offsets)
