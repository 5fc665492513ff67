"""Pointwise work done on each tile of a product, while the tile is at hand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from convolt.backends.cpu.kernels.base import KernelEmitter, dot, unravel
from convolt.backends.cpu.kernels.contraction import Axis
from convolt.backends.cpu.kernels.loop import Access, Block, Loop
from convolt.backends.cpu.registers import Index, Pointer


@dataclass(frozen=True)
class Epilogue:
    """A loop over the product's result, without reductions. Its last buffer holds one tile."""

    loop: Loop

    def is_even(self, outer: Axis, inner: Axis) -> bool:
        """Whether all accesses go on evenly from the end of one axis of rows to the next."""
        return all(
            self._offset(access, outer.c) == self._offset(access, inner.c) * inner.size
            for access in self.loop.accesses
        )

    def emit(
        self,
        e: KernelEmitter,
        buffers: Sequence[Pointer],
        tile: Pointer,
        corner: Index,
        rows: Axis,
        width: int,
        tile_width: int,
    ) -> None:
        """Finish some rows, whose first element would lie at `corner` in the product's result."""
        place = unravel(corner, self.loop.shape)
        pointers: dict[Access, Pointer] = {}

        def on_tile(access: Access) -> Access:
            if access.buffer == len(buffers) - 1:
                start, strides = tile, (tile_width, 1)
            else:
                start = buffers[access.buffer] + access.offset + dot(place, access.strides)
                strides = (self._offset(access, rows.c), access.strides[-1])
            pointers[flat := Access(len(pointers), 0, strides)] = start
            return flat

        loop = replace(self.loop.with_accesses(on_tile), shape=(rows.size, width))
        Block(loop, e, pointers, width).emit(rows.size)

    def _offset(self, access: Access, element: int) -> int:
        offset = dot(unravel(element, self.loop.shape), access.strides)
        assert isinstance(offset, int)
        return offset
