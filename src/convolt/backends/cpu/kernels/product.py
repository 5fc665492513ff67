"""The register-tiled product, which computes every contraction.

for each block of depth:                   so that its inputs stay in the cache
    for each plane, block of rows, panel of columns, and tile of the block:
        with integers or pairs: scale the rows and the panel, if they are new
        accumulators = 0
        for each step of depth:
            accumulators += elements of a × vectors of b
        store the accumulators, or run the epilogue on them
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from convolt.backends.cpu.codegen.registers import Index, Pointer, Register
from convolt.backends.cpu.ir.contraction import Axis, Blocking, Contraction, short_heights
from convolt.backends.cpu.ir.elements import FLOAT32
from convolt.backends.cpu.ir.sizes import Extent, ceil_div, index_product, offset_of, unravel
from convolt.backends.cpu.kernels.base import LINE_BYTES, KernelEmitter, KernelOp
from convolt.backends.cpu.kernels.epilogue import Epilogue
from convolt.backends.cpu.kernels.microkernel import Accumulators
from convolt.backends.cpu.kernels.operands import ScaledOperands, scratch_size


@dataclass(frozen=True)
class Product(KernelOp):
    """One or more contractions of the same two inputs, which together fill the result."""

    title: str
    contractions: tuple[Contraction, ...]
    direct_flops: Extent | None = None
    """Given if this is a part of Winograd's algorithm."""
    epilogue: Epilogue | None = None
    blockings: tuple[Blocking, ...] = ()

    @property
    def multiply_adds(self) -> Extent:
        return sum((contraction.multiply_adds for contraction in self.contractions), Extent())

    @property
    def flops(self) -> Extent:
        return self.direct_flops or super().flops

    def takes_bfloat16(self, buffer: int) -> bool:
        """Not in Winograd's planes, which magnify errors, nor for sums that are added to."""
        if self.direct_flops:
            return False
        if buffer == 0:  # Widening each element that is broadcast would cost too much.
            return all(x.integers or x.product.depthwise for x in self.blockings)
        return buffer == 1 or not any(x.cut or x.several_blocks for x in self.blockings)

    @property
    def _held(self) -> int:
        """The scratch starts with room for a tile that waits for the epilogue."""
        tiles = [x.tile for x in self.blockings if self.epilogue]
        return max((tile.lines * tile.height * tile.width for tile in tiles), default=0)

    @property
    def scratch(self) -> int:
        return self._held + scratch_size(self.blockings)

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        for blocking in self.blockings:
            scratch = buffers[-1] + self._held
            Multiplication(e, blocking, buffers, scratch, e.count, self.epilogue).emit(e.fresh)


@dataclass
class Multiplication:
    """The code for one contraction over `count` samples.

    The buffers are a, b and c; or a, b and the rest of the epilogue's.
    """

    e: KernelEmitter
    blocking: Blocking
    buffers: Sequence[Pointer]
    scratch: Pointer
    """Room for quantized operands."""
    count: Index
    epilogue: Epilogue | None = None

    def __post_init__(self) -> None:
        self.product, self.tile = self.blocking.product, self.blocking.tile
        self.panel_stride = self.product.panel[1] if self.product.panel else self.tile.width
        self.quantized = ScaledOperands(self.blocking) if self.blocking.dot.scaled else None

    def _extent(self, axis: Axis) -> Index:
        return axis.size.at(self.count)

    def emit(self, fresh: Register, *, shared: bool = True) -> None:
        e, product, blocking, step = self.e, self.product, self.blocking, self.blocking.block_steps
        *outer, split = product.depth[: blocking.cut + 1]
        blocks = ceil_div(self._extent(split), step) if blocking.several_blocks else 1
        with e.nest([*map(self._extent, outer), blocks]) as (*place, block):
            lengths = [self._extent(axis) for axis in product.depth[blocking.cut :]]
            if blocking.several_blocks:
                lengths[0] = e.index(lengths[0] - block * step).at_most(step)
            first = None
            if outer or blocking.several_blocks or split.size.per_sample:
                first = e.index(sum(place, block)).equals(0)
                first = first & fresh if product.depth[0].size.per_sample else first
            start = _Cursor(list(product.offsets), lengths, first)
            self._tiles(start.moved([*place, block * step], [*outer, split]), shared)

    def _tiles(self, at: _Cursor, shared: bool) -> None:
        e, product, tile = self.e, self.product, self.tile
        row_steps, block_tiles = tile.row_steps(product), self.blocking.block_tiles
        grid = list(map(ceil_div, map(self._extent, product.rows), row_steps))
        panels = ceil_div(product.columns, tile.width)
        across = Axis.of(panels, tile.width * product.depthwise, self.panel_stride, tile.width)
        tiles = index_product(grid)
        blocks = ceil_div(tiles, block_tiles)
        sizes = [*map(self._extent, product.planes), blocks, panels, block_tiles]
        visits = e.local(e.index(0))
        with (e.share if shared else e.nest)(sizes) as (*plane, block, panel, member):
            number = block * block_tiles + member
            with e.when(number < tiles):
                place = unravel(number, grid)
                corner = [index * step for index, step in zip(place, row_steps, strict=True)]
                at = at.moved([*plane, *corner, panel], [*product.planes, *product.rows, across])
                at = replace(at, panel=panel, member=member, row=member * tile.lines * tile.height)
                if self.quantized:
                    at = self._quantize(self.quantized, at, block, visits.get(), panels)
                    visits.set(visits.get() + 1)
                for width in e.cases(panel, product.columns, tile.width):
                    self._rows(at, place[-1], width)

    def _quantize(
        self, kept: ScaledOperands, at: _Cursor, block: Index, visits: Register, panels: int
    ) -> _Cursor:
        """Do so for what is new to this task, which may start in the middle of a block."""
        e, product, block_tiles = self.e, self.product, self.blocking.block_tiles
        first_block, first_panel, first_tile = (
            e.index(x).equals(0) for x in (block, at.panel, at.member)
        )
        if not product.quantized:
            unseen = first_block | (visits < panels * block_tiles)
            with e.when((first_tile & unseen) | visits.equals(0)):
                b, panel = self.buffers[1] + at.offsets[1], kept.panel(self.scratch, at.panel)
                for width in e.cases(at.panel, product.columns, self.tile.width):
                    kept.fill_panel(e, b, at.lengths, width, panel)
        if not product.transposed:
            return replace(at, new_rows=first_panel | (visits < block_tiles))
        with e.when((first_panel & first_tile) | visits.equals(0)):
            a = self.buffers[0] + (at.offsets[0] - at.row)
            for rows in e.cases(block, product.rows[-1].size.fixed, kept.block_rows):
                kept.fill_block(e, a, at.lengths, rows, self.scratch)
        return at

    def _rows(self, at: _Cursor, place: Index, width: int) -> None:
        """A whole tile, or what is left at the end of the last axis of rows."""
        e, axis, height = self.e, self.product.rows[-1], self.tile.height
        if axis.size.per_sample % height == 0:
            for rows in e.cases(place, axis.size.at(1), height):
                self._tile(at, rows, width)
            return
        left = e.index(self._extent(axis) - place * height)
        with e.when(left >= height):
            self._tile(at, height, width)
        with e.when(left < height):
            done: Index = 0
            for rows in short_heights(axis.size, height):
                stop = left // rows * rows
                with e.loop(stop, done, rows) as row:
                    further = replace(at, row=at.row + row * self.tile.lines)
                    self._tile(further.moved([row], [axis]), rows, width)
                done = stop

    def _tile(self, at: _Cursor, height: int, width: int) -> None:
        e, product, tile = self.e, self.product, self.tile
        lines, line = product.rows[-2:]
        if e.prefetcher:
            e.prefetcher.advance(index_product([*at.lengths, tile.lines * height * width]))
        sums = self._sums(at, height, width)
        if self.epilogue:
            held, strides = self.buffers[-1], (height * tile.width, tile.width)
            sums.store(held, strides, padded=True)
            with e.loop(tile.lines) as index:
                corner, rows = at.offsets[2] + index * lines.c, line._replace(size=Extent(height))
                self.epilogue.emit(
                    e, self.buffers, held + index * strides[0], corner, rows, width, tile.width
                )
            return
        c = self.buffers[2] + at.offsets[2]
        if at.first:
            with e.when(~at.first):
                sums.add(c, (lines.c, line.c))
        sums.store(c, (lines.c, line.c))

    def _sums(self, at: _Cursor, height: int, width: int) -> Accumulators:
        e, blocking, lengths, kept = self.e, self.blocking, at.lengths, self.quantized
        a, b = self.buffers[0] + at.offsets[0], self.buffers[1] + at.offsets[1]
        if kept:
            row_scales, words = kept.rows(self.scratch, at.row)
            if at.new_rows:
                with e.when(at.new_rows):
                    kept.fill_tile(e, a, height, [row_scales, words])
            start = self.product.offsets[1] * self.product.quantized
            panel = b + -start if self.product.quantized else kept.panel(self.scratch, at.panel)
            a, b = words, panel + start + blocking.dot.header_rows * self.tile.width
            product, lengths = kept.words(height, lengths)
            blocking = replace(blocking, product=product, cut=0)
        sums = Accumulators(e, blocking, height, width)
        if at.first:
            strides = [axis.c for axis in self.product.rows[-2:]]
            sums.prefetch(self.buffers[2] + at.offsets[2], strides)
        depth = blocking.product.depth[blocking.cut :]
        sums.multiply(a, b, depth, lengths, lambda done: self._prefetch(b, done, at, width))
        if kept:
            sums.scale(row_scales, kept.header_width, panel.as_type(FLOAT32))
        return sums

    def _prefetch(self, b: Pointer, done: Index, at: _Cursor, width: int) -> None:
        """Fetch some of b early. The current step of depth is `done` elements into it."""
        product, blocking = self.product, self.blocking
        if blocking.prefetches_panels:
            # Each tile of a block fetches its share of the next panel.
            share = blocking.block_steps * product.depth[blocking.cut].b // blocking.block_tiles
            start = b + self.panel_stride + at.member * share
            (start + done // min(blocking.block_tiles, self.tile.vectors)).prefetch()
        elif blocking.steps_ahead and not self.e.alone:
            start = b + done + blocking.steps_ahead * product.depth[-1].b
            for column in range(0, width, LINE_BYTES // b.element.bytes):
                (start + column).prefetch()


@dataclass(frozen=True)
class _Cursor:
    """Where the loops have got to."""

    offsets: list[Index]
    """In a, b and c."""
    lengths: list[Index]
    """Of the axes of depth, in this block."""
    first: Register | None
    """Whether the result holds no earlier sums yet; None if it never does."""
    panel: Index = 0
    member: Index = 0
    """The tile's number in its block of rows."""
    row: Index = 0
    """How many rows of the block come before the tile."""
    new_rows: Register | None = None
    """Whether the tile's rows have yet to be quantized."""

    def moved(self, indices: Sequence[Index], axes: Sequence[Axis]) -> _Cursor:
        offsets = [
            offset + offset_of(indices, [axis.strides[array] for axis in axes])
            for array, offset in enumerate(self.offsets)
        ]
        return replace(self, offsets=offsets)
