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
from convolt.backends.cpu.registers import Index, Pointer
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

    @property
    def grid(self) -> Pair:
        return pieces(self.picture[0], self.step[0]), pieces(self.picture[1], self.step[1])

    @property
    def tiles(self) -> int:
        return math.prod(self.grid)

    @property
    def planes(self) -> int:
        return math.prod(step + taps - 1 for step, taps in zip(self.step, self.taps, strict=True))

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
            count * step + (taps - 1) * overlap
            for count, step, taps in zip(self.grid, self.step, self.taps, strict=True)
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
        corner, line = self._corner(unravel(tile, [0, *self.grid]), self.covered(overlap), channels)
        origin = pictures + corner
        for channel, count in e.spans(channels, e.target.lanes):
            source, target = origin + channel, row + channel
            for i, j, value in transform(pair[0], pair[1], source, (line, channels), count):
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
        place = unravel(tile, [0, *self.grid])
        corner, line = self._corner(place, self.picture, channels)
        origin = pictures + corner
        inside = [
            [i <= (size - 1) % step or e.index(index) < count - 1 for i in range(step)]
            for index, size, step, count in zip(
                place[1:], self.picture, self.step, self.grid, strict=True
            )
        ]
        for channel, count in e.spans(channels, e.target.lanes):
            source, target = row + channel, origin + channel
            strides = len(across[0]) * plane_stride, plane_stride
            for i, j, value in transform(down, across, source, strides, count):
                with e.when(inside[0][i]), e.when(inside[1][j]):
                    (target + i * line + j * channels).store(value, count)

    def _corner(self, place: list[Index], picture: Pair, channels: int) -> tuple[Index, int]:
        """A tile's offset in pictures of this size, and the length of their lines."""
        line = picture[1] * channels
        return dot(place, [picture[0] * line, self.step[0] * line, self.step[1] * channels]), line
