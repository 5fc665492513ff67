"""How Winograd convolution cuts pictures into tiles, and the code that transforms one tile.

A transformed tile is one row in memory: for each of its planes (36 for F(4×4, 3×3)), all channels.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from convolt.backends.cpu.kernels.base import KernelEmitter, dot, pieces, unravel
from convolt.backends.cpu.kernels.transforms import (
    Matrices,
    Matrix,
    matrices,
    transform,
    transposed,
)
from convolt.backends.cpu.registers import Index, Pointer, Register
from convolt.graph.window import Pair

SKEW = 16
"""Floats added to large strides, so that they do not all fall on the same sets of a cache."""


@dataclass(frozen=True)
class Tiling:
    picture: Pair
    """The height and width of the convolution's result."""
    step: Pair
    """The results that one tile gives."""
    taps: Pair
    dilation: Pair
    """A tile's pixels lie this far apart, and as many tiles are interleaved."""

    @property
    def grid(self) -> Pair:
        down, across = (
            pieces(size, step * gap) * gap
            for size, step, gap in zip(self.picture, self.step, self.dilation, strict=True)
        )
        return down, across

    @property
    def tiles(self) -> int:
        return math.prod(self.grid)

    @property
    def points(self) -> Pair:
        return self.step[0] + self.taps[0] - 1, self.step[1] + self.taps[1] - 1

    @property
    def planes(self) -> int:
        return math.prod(self.points)

    @property
    def direct_products(self) -> int:
        """What the direct algorithm needs for one picture and one pair of channels."""
        return math.prod(self.picture + self.taps)

    @property
    def matrices(self) -> tuple[Matrices, Matrices]:
        return matrices(self.step[0], self.taps[0]), matrices(self.step[1], self.taps[1])

    def covered(self, overlap: bool) -> Pair:
        """The height and width that all tiles span, with or without the taps' overlap."""
        height, width = (
            self.grid[axis] * self.step[axis]
            + (self.taps[axis] - 1) * self.dilation[axis] * overlap
            for axis in (0, 1)
        )
        return height, width

    def row_size(self, channels: int) -> int:
        return self.planes * channels + SKEW

    def spread(
        self,
        e: KernelEmitter,
        tile: Index,
        pictures: Pointer,
        channels: int,
        overlap: bool,
        row: Pointer,
        plane_stride: int,
    ) -> None:
        """Transform a tile of input or, without overlap, one the size of a result."""
        pair: list[Matrix] = [m.input if overlap else transposed(m.output) for m in self.matrices]
        origin, strides = self._pixels(
            pictures, self._corner(tile), self.covered(overlap), channels
        )
        for channel, count in e.spans(channels, e.target.lanes):
            source, target = origin + channel, row + channel
            for i, j, value in transform(pair[0], pair[1], source, strides, count):
                (target + (i * len(pair[1]) + j) * plane_stride).store(value, count)

    def collect(
        self,
        e: KernelEmitter,
        tile: Index,
        row: Pointer,
        plane_stride: int,
        pictures: Pointer,
        channels: int,
    ) -> None:
        """Turn a row of products back into pixels. Those beyond the picture's edge are dropped."""
        down, across = (m.output for m in self.matrices)
        corner, covered = self._corner(tile), self.covered(overlap=False)
        origin, steps = self._pixels(pictures, corner, self.picture, channels)

        def is_inside(axis: int, index: int) -> Register | bool:
            gap, size = self.dilation[axis], self.picture[axis]
            always = covered[axis] - (self.step[axis] - 1 - index) * gap <= size
            return always or e.index(corner[axis + 1]) < size - index * gap

        inside = [[is_inside(axis, index) for index in range(self.step[axis])] for axis in (0, 1)]
        for channel, count in e.spans(channels, e.target.lanes):
            source, target = row + channel, origin + channel
            strides = len(across[0]) * plane_stride, plane_stride
            for i, j, value in transform(down, across, source, strides, count):
                with e.when(inside[0][i]), e.when(inside[1][j]):
                    (target + dot([i, j], steps)).store(value, count)

    def _corner(self, tile: Index) -> list[Index]:
        """The picture, row and column at which a tile starts."""
        picture, *place = unravel(tile, [0, *self.grid])
        starts = (
            dot(unravel(index, [0, gap]), [step * gap, 1])
            for index, step, gap in zip(place, self.step, self.dilation, strict=True)
        )
        return [picture, *starts]

    def _pixels(
        self, pictures: Pointer, corner: list[Index], size: Pair, channels: int
    ) -> tuple[Pointer, Pair]:
        """A tile's first pixel in pictures of this size, and the strides from one to the next."""
        line = size[1] * channels
        first = pictures + dot(corner, [size[0] * line, line, channels])
        return first, (self.dilation[0] * line, self.dilation[1] * channels)
