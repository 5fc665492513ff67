"""Winograd convolution: transform tiles, multiply plane by plane, and transform back.

With many tiles for each weight, `Winograd` does all three on a block of tiles while it is in the
cache. With few, the weights are what must stay there: `Spread`, a `Product` and `Collect` then each
take the whole batch.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from convolt.backends.cpu import cost
from convolt.backends.cpu.kernels.base import KernelEmitter, KernelOp, pieces, run_pieces
from convolt.backends.cpu.kernels.contraction import Axis, Contraction
from convolt.backends.cpu.kernels.product import Multiplication
from convolt.backends.cpu.kernels.tiling import SKEW, Tiling
from convolt.backends.cpu.kernels.transforms import transform
from convolt.backends.cpu.registers import Pointer
from convolt.backends.cpu.target import Target
from convolt.backends.winograd import Matrix
from convolt.graph.window import Pair


def plane_products(
    planes: int,
    tiles: int,
    inputs: int,
    outputs: int,
    source: Pair,
    target: Pair,
    width: int | None,
) -> Contraction:
    """Tiles times weights in panels of `width`. Layouts are (tile stride, plane stride)."""
    panel = inputs * (width or outputs)
    plane = pieces(outputs, width or outputs) * panel + SKEW
    return Contraction(
        planes=(Axis(planes, source[1], plane, target[1]),),
        rows=(Axis(tiles, a=source[0], c=target[0]),),
        depth=(Axis(inputs, a=1, b=width or outputs),),
        columns=outputs,
        panel=(width, panel) if width else None,
    )


def plane_sums(
    planes: int, tiles: int, rows: int, columns: int, left: Pair, right: Pair
) -> Contraction:
    """The transformed kernel's gradient: for each plane, a sum over tiles of outer products."""
    return Contraction(
        planes=(Axis(planes, left[1], right[1], rows * columns + SKEW),),
        rows=(Axis(rows, a=1, c=columns),),
        depth=(Axis(tiles, a=left[0], b=right[0]),),
        columns=columns,
    )


@dataclass(frozen=True)
class Regrid(KernelOp):
    """Transforms weights, or their gradient. Strides are those of (panel, place in the grid)."""

    down: Matrix
    across: Matrix
    panels: int
    size: int
    source: Pair
    target: Pair

    title = "winograd weights"

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        lanes = e.target.lanes
        strides = len(self.across[0]) * self.source[1], self.source[1]
        written = 4 * math.prod(self.results[0][0])
        past_cache = self.size % lanes == 0 and cost.core.outgrows_caches(written, e.target)
        with e.share([self.panels, pieces(self.size, lanes)]) as (panel, piece):
            source = buffers[0] + panel * self.source[0] + piece * lanes
            target = buffers[1] + panel * self.target[0] + piece * lanes
            for count in e.cases(piece, self.size, lanes):
                for i, j, value in transform(self.down, self.across, source, strides, count):
                    place = target + (i * len(self.across) + j) * self.target[1]
                    place.store(value, count, past_cache=past_cache)
        if past_cache:
            e.write("fence seq_cst")


@dataclass(frozen=True)
class Spread(KernelOp):
    tiling: Tiling
    channels: int
    source: bool

    title = "winograd spread"

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        pictures, rows = buffers
        with e.share([e.count * self.tiling.tiles]) as (tile,):
            row = rows + tile * self.tiling.row_size(self.channels)
            self.tiling.spread(e, tile, pictures, self.channels, self.source, row, self.channels)


@dataclass(frozen=True)
class Collect(KernelOp):
    tiling: Tiling
    channels: int

    title = "winograd collect"

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        rows, pictures = buffers
        with e.share([e.count * self.tiling.tiles]) as (tile,):
            row = rows + tile * self.tiling.row_size(self.channels)
            self.tiling.collect(e, tile, row, self.channels, pictures, self.channels)


class _Scratch(NamedTuple):
    """Where a thread keeps one block. Layouts are (tile stride, plane stride).

    The products of each plane overwrite the tiles of the plane before, so there is one to spare.
    """

    block: int
    tiles: Pair
    patches: Pair
    patches_start: int
    size: int


@dataclass(frozen=True)
class Winograd(KernelOp):
    """Inputs: padded pictures; the transformed weights, if `width` gives their panels; and, if
    `sums`, pictures the size of the result. Results: the convolution, and the sums, likewise.

    On the way back one transform of the upstream gradient thus serves both gradients.
    """

    name: str
    tiling: Tiling
    inputs: int
    outputs: int
    batch: int
    width: int | None
    sums: int
    """How many sets of sums the tasks keep: 0 for none, and 1 in a stage."""

    @property
    def title(self) -> str:
        return self.name

    @property
    def multiply_adds(self) -> int:
        return -self.tiling.tiles * self.tiling.planes * self._channel_pairs

    @property
    def flops(self) -> int:
        return -2 * self.tiling.direct_products * self._channel_pairs

    @property
    def _channel_pairs(self) -> int:
        return self.inputs * self.outputs * len(self.results)

    def _scratch(self, block: int) -> _Scratch:
        wide = max(self.inputs, self.outputs) if self.width else self.inputs
        tiles, patches = ((channels, block * channels + SKEW) for channels in (wide, self.outputs))
        middle = (self.tiling.planes + 1) * tiles[1]
        size = middle + bool(self.sums) * self.tiling.planes * patches[1]
        return _Scratch(block, tiles, patches, middle, size)

    def _planned(self, target: Target, samples: int) -> _Scratch:
        tiles, tile_bytes = self.tiling.tiles, 4 * self._scratch(1).size
        block = cost.winograd.block_tiles(tiles * samples, tile_bytes, tiles * self.batch, target)
        return self._scratch(block)

    def scratch(self, target: Target, planned: int) -> int:
        return self._planned(target, planned).size

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        tiling, inputs, outputs = self.tiling, self.inputs, self.outputs
        pictures, *others, products = buffers
        operands, results = others[: len(self.results)], others[len(self.results) :]
        block, layout, patch_layout, middle, _ = self._planned(e.target, e.planned)
        spread, patches = products + layout[1], products + middle
        tiles = e.count * tiling.tiles
        blocks = run_pieces(tiles, block)
        parts, rounds = (self.sums, run_pieces(blocks, self.sums)) if self.sums else (blocks, 1)

        with e.share([parts]) as (part,), e.loop(rounds) as turn:
            start = e.index((part * rounds + turn) * block)
            count = (tiles - start).at_most(block).at_least(0)
            with e.loop(count) as row:
                tile = start + row
                tiling.spread(e, tile, pictures, inputs, True, spread + row * layout[0], layout[1])
                if self.sums:
                    patch = patches + row * patch_layout[0]
                    tiling.spread(e, tile, operands[-1], outputs, False, patch, patch_layout[1])
            if self.sums:
                sums = plane_sums(tiling.planes, -1, outputs, inputs, patch_layout, layout)
                sums = replace(sums, blocked=False)  # A part with no tiles must store its zeros.
                arrays = [patches, spread, results[-1] + part * (tiling.planes * sums.planes[0].c)]
                fresh = e.fresh & e.index(turn).equals(0)
                Multiplication(e, sums, arrays, count, block).emit(fresh, shared=False)
            if self.width:
                # Rows go in whole pictures or whole blocks. Stale ones are never collected.
                grain = block if block % tiling.tiles else tiling.tiles
                rows = block if grain == block else -grain
                sizes = tiling.planes, rows, inputs, outputs
                product = plane_products(*sizes, layout, layout, self.width)
                product = replace(product, blocked=False)  # It overwrites the planes it has read.
                arrays, grains = [spread, operands[0], products], run_pieces(count, grain)
                multiplication = Multiplication(e, product, arrays, grains, block // grain)
                multiplication.emit(e.fresh, shared=False)
                with e.loop(count) as row:
                    source = products + row * layout[0]
                    tiling.collect(e, start + row, source, layout[1], results[0], outputs)
