"""Covering a picture with tiles. Where two overlap, one fades into the other, so no seam shows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from convolt import nn
from convolt.data.whole import WholePicture
from convolt.graph import Array, Shape
from convolt.graph.shapes import Reduce
from convolt.graph.value import ancestors
from convolt.tasks.task import Blocks

_TILE, _LARGE_PICTURE = 256, 2**22
"""The side of a tile. It doubles for a picture of more pixels, or where that saves much work."""


class _Axis(NamedTuple):
    """How tiles cover one side of a picture. The last may reach beyond it."""

    length: int
    tile: int
    overlap: int

    @property
    def starts(self) -> range:
        return range(0, max(self.length - self.overlap, 1), self.tile - self.overlap)

    def joined(self, tile: Array, start: int, before: Array | None) -> tuple[Array, Array]:
        """Along the first axis: what is final of a tile, and what the next one will overlap."""
        if before is not None:
            # The fade is flat at both ends, where a tile sees least of the surroundings.
            angles = (np.arange(self.overlap, dtype=np.float32) + 0.5) * math.pi / 2
            shares = np.sin(angles / self.overlap)[:, None, None] ** 2
            tile[: self.overlap] = before + (tile[: self.overlap] - before) * shares
        kept = self.length - start if start == self.starts[-1] else self.tile - self.overlap
        return tile[:kept], tile[kept : kept + self.overlap].copy()


def tiled(
    architecture: nn.Architecture,
    picture: WholePicture,
    run: Callable[[nn.Architecture, Array], Array],
) -> Blocks:
    """The outputs for a whole picture. Between tiles, only one strip of them is kept."""
    *sides, channels = architecture.inputs[0].shape
    if architecture.structure.output.shape[1:3] != tuple(sides):
        raise ValueError("tiles need a model whose output has the input's height and width")
    down, across = _axes(picture.size, sides, _is_local(architecture))
    architecture = _for_shape(architecture, (down.tile, across.tile, channels))
    above: dict[int, Array] = {}
    for top in down.starts:
        beside = None
        for left in across.starts:
            tile = run(architecture, picture.window(top, left, down.tile, across.tile))
            tile, beside = across.joined(tile.swapaxes(0, 1), left, beside)
            tile, above[left] = down.joined(tile.swapaxes(0, 1), top, above.get(left))
            yield np.s_[top : top + tile.shape[0], left : left + tile.shape[1]], tile


def _axes(size: Shape, sides: Sequence[int], grows: bool) -> list[_Axis]:
    """Compiling for a size of tile takes as long as a hundred tiles, so there are only three."""
    pairs = list(zip(size, sides, strict=True))
    if not grows or all(length <= side for length, side in pairs):
        return [_Axis(length, side, side // 2) for length, side in pairs]

    def grown(least: int) -> list[_Axis]:
        tiles = [side * math.ceil(least / side) for side in sides]
        return [_Axis(length, tile, tile // 8) for length, tile in zip(size, tiles, strict=True)]

    small, large = grown(_TILE), grown(2 * _TILE)
    work = [math.prod(len(axis.starts) * axis.tile for axis in axes) for axes in (small, large)]
    return large if math.prod(size) > _LARGE_PICTURE or work[1] < 0.75 * work[0] else small


@lru_cache(32)
def _for_shape(architecture: nn.Architecture, shape: Shape) -> nn.Architecture:
    return replace(architecture, inputs=(replace(architecture.inputs[0], shape=shape),))


@lru_cache(4)
def _is_local(architecture: nn.Architecture) -> bool:
    """Whether a pixel's outputs depend only on its surroundings, so that tiles may be any size."""
    height, width, channels = architecture.inputs[0].shape
    try:
        larger = _for_shape(architecture, (2 * height, 2 * width, channels)).structure
    except ValueError:
        return False

    def sizes(trace: nn.Trace) -> list[int]:
        """Of each weight, and of what each sum or maximum takes in."""
        reductions = [x for x in ancestors([trace.output]) if isinstance(x.op, Reduce)]
        weights = [weight.value.size for weight in trace.weights.values()]
        return weights + [x.inputs[0].size // x.size for x in reductions]

    grows = larger.output.shape[1:3] == (2 * height, 2 * width)
    return grows and sizes(larger) == sizes(architecture.structure)
