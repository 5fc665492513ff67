"""A contraction: the one description of every product, from a dense layer to a depthwise gradient.

    c[planes, rows, column] = sum over depth of a[planes, rows, depth] · b[planes, depth, column]

Planes, rows and depth are each any number of axes with a stride in each array. Columns are dense
in `b` and `c`, and the vector lanes run over them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from convolt.backends.cpu.ir.elements import Dot
from convolt.backends.cpu.ir.sizes import Extent


class Axis(NamedTuple):
    """A size, and the strides in a, b and c."""

    size: Extent
    a: int = 0
    b: int = 0
    c: int = 0

    @classmethod
    def of(cls, size: int, a: int = 0, b: int = 0, c: int = 0) -> Axis:
        return cls(Extent.of(size), a, b, c)

    @property
    def strides(self) -> tuple[int, int, int]:
        return self.a, self.b, self.c


@dataclass(frozen=True)
class Contraction:
    rows: tuple[Axis, ...]
    depth: tuple[Axis, ...]
    columns: int
    planes: tuple[Axis, ...] = ()
    depthwise: bool = False
    """Whether each column has its own elements of `a`, side by side."""
    offsets: tuple[int, int, int] = (0, 0, 0)
    panel: tuple[int, int] | None = None
    """If `b` is packed: the columns in a panel, and the distance between panels."""
    blocked: bool = True
    """Whether depth may be cut into blocks, each of which goes through all planes and rows."""
    quantized: bool = False
    """Whether the panels of `b` are ready for the target's scaled dot. Strides then count words."""
    may_pair: bool = False
    """Whether it may multiply in pairs, which round a little worse than plain products."""

    @property
    def transposed(self) -> bool:
        """Whether `a` has its rows side by side, and not its depth, as in a kernel's gradient."""
        return self.rows[-1].a == 1 != self.depth[-1].a and not self.rows[-1].size.per_sample

    @property
    def multiply_adds(self) -> Extent:
        return size_of(self.planes + self.rows + self.depth) * self.columns

    def merged(self, may_merge: Callable[[Axis, Axis], bool] | None = None) -> Contraction:
        """The same product with the fewest axes: but at least two of rows, and one of depth."""
        # An empty sum must still store its zeros, so no loop over blocks of depth may be empty.
        depth = _merged(self.depth, 1, None) if size_of(self.depth).at(1) else (Axis.of(0),)
        return replace(self, rows=_merged(self.rows, 2, may_merge), depth=depth)


@dataclass(frozen=True)
class Tile:
    """The piece of the result that is held in registers."""

    lines: int
    """Its extent along the last axis of rows but one."""
    height: int
    """Its extent along the last axis of rows."""
    vectors: int
    lanes: int
    unrolled: bool
    """Whether the last axis of depth is written out, so that windows share their loads."""

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def row_steps(self, product: Contraction) -> list[int]:
        """Its extent along each axis of rows."""
        return [*[1] * (len(product.rows) - 2), self.lines, self.height]


@dataclass(frozen=True)
class Blocking:
    """The schedule of one product: every choice that shapes its loops."""

    product: Contraction
    dot: Dot
    tile: Tile
    sets: int
    """How many sets of accumulators take turns, to hide the latency of each multiply-add."""
    cut: int
    """Which axis of depth is cut into blocks. The axes before it go one step at a time."""
    block_steps: int
    several_blocks: bool
    block_tiles: int
    """How many tiles of rows meet one panel of columns before the next panel is taken."""
    prefetches_panels: bool
    steps_ahead: int
    """How far ahead to fetch rows of `b` that lie too far apart for the processor to foresee."""

    @property
    def integers(self) -> bool:
        return self.dot.depth > 1

    def __str__(self) -> str:
        tile = f"{self.tile.lines * self.tile.height} rows by {self.tile.width} columns"
        blocks = f"blocks of {self.block_tiles} tiles and {self.block_steps} steps"
        return f"tile of {tile}, {blocks}" + ", int16" * self.integers + ", pairs" * self.dot.paired


def short_heights(rows: Extent, height: int) -> list[int]:
    """The heights of the smaller tiles that cover what tiles of this height leave of the rows."""
    count = rows.at(1)
    if count % height == 0 or not rows.per_sample:
        return [count % height] if count % height else []
    # Any multiple of `grain` may be left. If a tile holds several samples, that may be most of
    # the work, so it gets tiles of several heights.
    grain = math.gcd(count, height)
    doublings = (height // grain - 1).bit_length() if count < height else 1
    return [grain << power for power in reversed(range(doublings))]


def size_of(axes: Sequence[Axis]) -> Extent:
    return reduce(Extent.__mul__, (axis.size for axis in axes), Extent(1))


def _merged(
    axes: Sequence[Axis], least: int, may_merge: Callable[[Axis, Axis], bool] | None
) -> tuple[Axis, ...]:
    kept: list[Axis] = []
    for axis in axes:
        if axis.size == Extent(1):
            continue
        dense = kept and kept[-1].strides == tuple(x * axis.size.fixed for x in axis.strides)
        if dense and (may_merge is None or may_merge(kept[-1], axis)):
            kept[-1] = axis._replace(size=kept[-1].size * axis.size)
        else:
            kept.append(axis)
    return (*[Axis.of(1)] * (least - len(kept)), *kept)
