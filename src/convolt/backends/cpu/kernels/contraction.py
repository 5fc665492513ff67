"""A contraction: the one description of every product, from a dense layer to a depthwise gradient.

    c[planes, rows, column] = sum over depth of a[planes, rows, depth] · b[planes, depth, column]

Planes, rows and depth are each any number of axes with a stride in each array. Columns are dense
in `b` and `c`, and the vector lanes run over them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple


class Axis(NamedTuple):
    """A size (negative: that many for each sample), and the strides in a, b and c."""

    size: int
    a: int = 0
    b: int = 0
    c: int = 0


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

    @property
    def multiply_adds(self) -> int:
        return self.columns * size_of(self.planes + self.rows + self.depth)

    def merged(self, may_merge: Callable[[Axis, Axis], bool] | None = None) -> Contraction:
        """The same product with the fewest axes: but at least two of rows, and one of depth."""
        # An empty sum must still store its zeros, so no loop over blocks of depth may be empty.
        depth = _merged(self.depth, 1, None) if size_of(self.depth) else (Axis(0),)
        return replace(self, rows=_merged(self.rows, 2, may_merge), depth=depth)


@dataclass(frozen=True)
class Tile:
    """The part of the result that is held in registers."""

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


def size_of(axes: Sequence[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def _merged(
    axes: Sequence[Axis], least: int, may_merge: Callable[[Axis, Axis], bool] | None
) -> tuple[Axis, ...]:
    kept: list[Axis] = []
    for axis in axes:
        if axis.size == 1:
            continue
        dense = kept and kept[-1][1:] == tuple(stride * axis.size for stride in axis[1:])
        if dense and (may_merge is None or may_merge(kept[-1], axis)):
            kept[-1] = axis._replace(size=kept[-1].size * axis.size)
        else:
            kept.append(axis)
    return (*[Axis(1)] * (least - len(kept)), *kept)
