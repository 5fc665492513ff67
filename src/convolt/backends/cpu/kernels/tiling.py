"""How Winograd convolution cuts pictures into tiles, and the code that transforms one tile.

A transformed tile is one row in memory: for each of its planes (36 for F(4×4, 3×3)), all channels.
The parameter `plane` is the stride from one plane to the next.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from convolt.backends.cpu.codegen.registers import Index, Pointer, Register
from convolt.backends.cpu.ir.sizes import ceil_div, offset_of, unravel
from convolt.backends.cpu.kernels.transforms import transform
from convolt.backends.winograd import Matrices, Phase, matrices, transposed
from convolt.graph.window import Pair

SKEW = 16
"""Floats added to large strides, so that they do not all fall on the same sets of a cache."""


@dataclass(frozen=True)
class TiledAxis:
    """One axis of a tiling. At tap t, result i reads the pixel

        (i · stride + t · dilation − before) / spacing

    if that is a whole number. A `spacing` is the stride of the convolution whose gradient this is.
    """

    results: int
    step: int
    """The results that one tile gives."""
    taps: int
    before: int
    dilation: int
    """A tile's pixels lie this far apart, and as many tiles are interleaved."""
    stride: int
    spacing: int

    @property
    def tiles(self) -> int:
        return ceil_div(self.results, self.step * self.dilation) * self.dilation

    @property
    def points(self) -> int:
        return (self.step // self.spacing - 1) * self.stride * self.spacing + self.taps

    @property
    def matrices(self) -> Matrices:
        period, phases = self.stride * self.spacing, []
        for first in range(period):
            outputs = range(first % self.spacing, self.step, self.spacing)
            shifted = outputs.start - self.before % self.spacing
            taps = range(first if self.stride > 1 else -shifted % period, self.taps, period)
            start, count = (shifted + taps.start) // self.spacing, len(outputs) + len(taps) - 1
            pixels = range(start, start + count * self.stride, self.stride)
            phases.append(Phase(pixels, taps, outputs))
        return matrices(tuple(phases))

    def advance(self, source: bool) -> int:
        """From one tile to the next, in the source or in the result."""
        return self.step * self.stride // self.spacing if source else self.step

    def covered(self, source: bool) -> int:
        """The pixels that all tiles span. In the source they overlap."""
        overlap = len(self.matrices.input[0]) - self.advance(source) if source else 0
        return self.tiles * self.advance(source) + overlap * self.dilation

    def inside(self, start: Register) -> list[Register | bool]:
        """For each result of the tile that starts here, whether it lies in the picture."""
        last_start = self.covered(source=False) - (self.step - 1) * self.dilation - 1
        limits = (self.results - index * self.dilation for index in range(self.step))
        return [last_start < limit or start < limit for limit in limits]


class Tiling(NamedTuple):
    down: TiledAxis
    across: TiledAxis

    @property
    def tiles(self) -> int:
        return self.down.tiles * self.across.tiles

    @property
    def planes(self) -> int:
        return self.down.points * self.across.points

    @property
    def picture(self) -> Pair:
        """The height and width of the convolution's result."""
        return self.down.results, self.across.results

    @property
    def direct_products(self) -> int:
        """What the direct algorithm needs for one picture and one pair of channels."""
        return math.prod(side.results * side.taps // side.spacing for side in self)

    def covered(self, source: bool) -> Pair:
        return self.down.covered(source), self.across.covered(source)

    def row_size(self, channels: int) -> int:
        return self.planes * channels + SKEW

    def transform_input(
        self, tile: Index, pictures: Pointer, channels: int, source: bool, row: Pointer, plane: int
    ) -> None:
        """Transform a tile of the `source`, or else one of pictures of the result's size."""
        pair = [x.matrices.input if source else transposed(x.matrices.output) for x in self]
        elements = pictures.element, row.element
        with row.base.emitter.subroutine(tile, pictures.address, row.address) as e:
            tile, (pictures, row) = e.parameters[0], map(Pointer, e.parameters[1:], elements)
            corner = self._corner(tile, source)
            origin, strides = self._pixels(pictures, corner, self.covered(source), channels)
            for channel, count in e.spans(channels, e.target.lanes):
                pixels, target = origin + channel, row + channel
                for i, j, value in transform(pair[0], pair[1], pixels, strides, count):
                    (target + (i * len(pair[1]) + j) * plane).store(value, count)

    def transform_output(
        self, tile: Index, row: Pointer, plane: int, pictures: Pointer, channels: int
    ) -> None:
        """Turn a row of products back into pixels. Those beyond the picture's edge are dropped."""
        down, across = (side.matrices.output for side in self)
        strides = len(across[0]) * plane, plane
        elements = pictures.element, row.element
        with row.base.emitter.subroutine(tile, pictures.address, row.address) as e:
            tile, (pictures, row) = e.parameters[0], map(Pointer, e.parameters[1:], elements)
            corner = self._corner(tile, source=False)
            origin, steps = self._pixels(pictures, corner, self.picture, channels)
            inside = [x.inside(e.index(at)) for x, at in zip(self, corner[1:], strict=True)]
            for channel, count in e.spans(channels, e.target.lanes):
                products, target = row + channel, origin + channel
                for i, j, value in transform(down, across, products, strides, count):
                    with e.when(inside[0][i]), e.when(inside[1][j]):
                        (target + offset_of([i, j], steps)).store(value, count)

    def _corner(self, tile: Index, source: bool) -> list[Index]:
        """The picture, row and column at which a tile starts."""
        picture, *place = unravel(tile, [0, self.down.tiles, self.across.tiles])
        starts = (
            offset_of(unravel(index, [0, side.dilation]), [side.advance(source) * side.dilation, 1])
            for index, side in zip(place, self, strict=True)
        )
        return [picture, *starts]

    def _pixels(
        self, pictures: Pointer, corner: list[Index], size: Pair, channels: int
    ) -> tuple[Pointer, Pair]:
        """A tile's first pixel in pictures of this size, and the strides from one to the next."""
        line = size[1] * channels
        first = pictures + offset_of(corner, [size[0] * line, line, channels])
        return first, (self.down.dilation * line, self.across.dilation * channels)
