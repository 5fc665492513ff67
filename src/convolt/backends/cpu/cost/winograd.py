"""Whether Winograd's algorithm pays, and with which tiles."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

from convolt.backends.cpu.cost import precision
from convolt.backends.cpu.cost.core import MEMORY_BYTES, outgrows_caches
from convolt.backends.cpu.cost.sharing import MOST_SHARDS, STAGED_BATCH, fewest_shards
from convolt.backends.cpu.ir.elements import FLOAT32_DOT
from convolt.backends.cpu.ir.sizes import ceil_div, next_power_of_two
from convolt.backends.cpu.kernels.tiling import TiledAxis, Tiling
from convolt.backends.cpu.target import Target
from convolt.backends.winograd import MOST_POINTS, is_precise, magnification
from convolt.graph import Window
from convolt.graph.window import Pair

_FEWEST_TILES = 8
_LONGEST_TAPS = 5
"""Longer kernels leave Winograd's tiles too few results."""


@dataclass(frozen=True)
class Convolution:
    """A convolution of `samples` pictures into results of this height and width."""

    window: Window
    picture: Pair
    channels: Pair
    samples: int
    target: Target
    fixed_weights: bool
    backward: bool = False
    """Whether it gives the input gradient of the convolution that has this window."""
    sums: bool = False
    """Whether its kernel's gradient is taken too."""
    groups: int = 1

    def tiling(self) -> Tiling | None:
        """The best tiling for Winograd's algorithm, or None if the direct one is better."""
        best = min(self._tilings(), key=self._tiled_cycles, default=None)
        return best if best and self._tiled_cycles(best) < self._direct_cycles() else None

    def fuses(self, tiling: Tiling) -> bool:
        """Whether one kernel does it all. Each of its tasks then reads all of the weights."""
        tiles, size = tiling.tiles * self.samples, tiling.planes * self._weight_bytes
        if outgrows_caches(size, self.target):
            return False
        if self.sums:
            return tiles * self._passing_cycles > self._sum_cycles
        # Weights that fit each core's cache are cheaper to read twice than tiles to pass around.
        return tiles >= (2 * _FEWEST_TILES if size <= self.target.cache_bytes else 128)

    def tap_splits(self) -> Pair | None:
        """Into how many groups to split each axis's taps, so that Winograd's algorithm gains."""
        window = self.window
        down, across = (
            stride if stride > 1 else ceil_div(size, _LONGEST_TAPS)
            for size, stride in zip(window.size, window.stride, strict=True)
        )
        if down * across == 1 or window.dilation != (1, 1) or not self._pads_modestly():
            return None
        taps = ceil_div(window.size[0], down), ceil_div(window.size[1], across)
        cut = replace(
            self, window=Window(taps), channels=(self.channels[0] * down * across, self.channels[1])
        )
        moves = 12 * self.samples * math.prod(self.picture) * cut.channels[0] / self.target.lanes
        uncut = min(0.85 * self._direct_cycles(), self._least_tiled_cycles())
        return (down, across) if cut._least_tiled_cycles() + moves < uncut else None

    @property
    def _group(self) -> Pair:
        return self.channels[0] // self.groups, self.channels[1] // self.groups

    def _tilings(self) -> list[Tiling]:
        if min(self._group) < 8 or not self._pads_modestly():
            return []
        pairs = itertools.product(self._sides(0), self._sides(1))
        return [Tiling(a, b) for a, b in pairs if self._is_precise(a, b)]

    def _is_precise(self, down: TiledAxis, across: TiledAxis) -> bool:
        if self.target.mixed:
            growth = magnification(down.matrices) * magnification(across.matrices)
            if not precision.is_precise(self._group[0], growth):
                return False
        return is_precise((down.points, across.points), max(self._group))

    def _sides(self, axis: int) -> list[TiledAxis]:
        window = self.window
        taps, stride, dilation = window.size[axis], window.stride[axis], window.dilation[axis]
        if stride > 1 and (stride >= taps or dilation > 1):
            return []
        before, spacing = window.padding[axis][0], 1
        if self.backward:
            before, stride, spacing = window.backward_padding(axis)[0], 1, stride
        sides = (
            TiledAxis(self.picture[axis], step * spacing, taps, before, dilation, stride, spacing)
            for step in range(1, MOST_POINTS if taps > 1 else 2)
        )
        return [side for side in sides if side.points <= MOST_POINTS]

    def _pads_modestly(self) -> bool:
        return all(max(self.window.padding[axis]) < self.window.span(axis) for axis in (0, 1))

    def _direct_cycles(self) -> float:
        pixels = self.samples * math.prod(self.picture)
        pixels //= math.prod(self.window.stride) if self.backward else 1
        return math.prod(self.window.size) * (pixels * self._product_cycles + self._weight_cycles)

    def _least_tiled_cycles(self) -> float:
        return min(map(self._tiled_cycles, self._tilings()), default=math.inf)

    def _tiled_cycles(self, tiling: Tiling) -> float:
        fused = self.fuses(tiling)
        # A larger transform has more terms, and no longer fits the registers.
        transforms = self._vectors * max(3, (tiling.down.points + tiling.across.points) ** 2 / 44)
        tile = 1.1 * self._product_cycles + transforms + self._passing_cycles * (not fused)
        weights = self._weight_cycles + self._sum_cycles * (fused and self.sums)
        return tiling.planes * (self.samples * tiling.tiles * tile + weights)

    # The cycles below are those of one tap, or one plane.

    @property
    def _vectors(self) -> int:
        return sum(ceil_div(count, self.target.lanes) for count in self.channels)

    @property
    def _product_cycles(self) -> float:
        ways = (False, True) if self.target.mixed else (False,)
        each = min(precision.row_cycles(*self._group, self.target, scaled=x) for x in ways)
        return self.groups * each

    @property
    def _passing_cycles(self) -> float:
        """For a transformed tile to go from one kernel to the next through memory."""
        size = self._vectors * self.target.lanes * FLOAT32_DOT.operand_bytes
        return size / MEMORY_BYTES * (1 if self.sums else 0.4)

    @property
    def _weight_bytes(self) -> int:
        return self.groups * math.prod(self._group) * self.target.scaled_dot.operand_bytes

    @property
    def _weight_cycles(self) -> float:
        """Fixed weights are only read. Writing changed ones first costs two more transfers."""
        return self._weight_bytes * (1 if self.fixed_weights else 3) / MEMORY_BYTES

    @property
    def _sum_cycles(self) -> float:
        """For the sums that each shard keeps. The two gradients each count half."""
        size = self.groups * math.prod(self._group) * FLOAT32_DOT.operand_bytes
        return 3 * size / MEMORY_BYTES * fewest_shards(self.target) / 2


def block_tiles(tiles: int, tile_size: int, in_batch: int, target: Target) -> int:
    """How many of a call's tiles go together. Even a small batch needs a few blocks to share."""
    most = max(32, min(64, target.cache_bytes // 3 // (tile_size * FLOAT32_DOT.operand_bytes)))
    return ceil_div(tiles, ceil_div(tiles, min(most, max(_FEWEST_TILES, in_batch // 4))))


def sum_shards(tiles: int, samples: int, target: Target) -> int:
    """How many sums of its own the kernel gradient keeps, where no stage keeps them for it."""
    if samples >= STAGED_BATCH:
        return 1
    factor = next_power_of_two(ceil_div(tiles * samples, 8192))
    return min(MOST_SHARDS, fewest_shards(target) * factor)
