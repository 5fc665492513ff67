"""Pointwise work done on each tile of a product, while the tile is at hand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from convolt.backends.cpu.codegen.registers import Index, Pointer
from convolt.backends.cpu.ir.contraction import Axis
from convolt.backends.cpu.ir.sizes import Extent, offset_of, unravel
from convolt.backends.cpu.kernels.base import KernelEmitter
from convolt.backends.cpu.kernels.loop import Access, Loop, RowBlock


@dataclass(frozen=True)
class Epilogue:
    """A loop over the product's result, without reductions. Its last buffer holds one tile."""

    loop: Loop

    def is_even(self, outer: Axis, inner: Axis) -> bool:
        """Whether two axes of rows can be merged: so every access of the loop steps over them."""
        return all(
            self._offset(access, outer.c) == self._offset(access, inner.c) * inner.size.fixed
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
        place = unravel(corner, self._shape)
        pointers: dict[Access, Pointer] = {}

        def on_tile(access: Access) -> Access:
            if access.buffer == len(buffers) - 1:
                start, strides = tile, (tile_width, 1)
            else:
                start = buffers[access.buffer] + access.offset + offset_of(place, access.strides)
                strides = (self._offset(access, rows.c), access.strides[-1])
            pointers[flat := Access(len(pointers), 0, strides)] = start
            return flat

        loop = replace(self.loop.with_accesses(on_tile), sizes=(rows.size, Extent(width)))
        # Inline, its constants would take registers from the product's sums.
        with e.subroutine(*(x.address for x in pointers.values())) as inner:
            passed = map(Pointer, inner.parameters, (x.element for x in pointers.values()))
            block = RowBlock(loop, inner, dict(zip(pointers, passed, strict=True)), width)
            block.emit(rows.size.fixed)

    @property
    def _shape(self) -> list[int]:
        return [size.at(1) for size in self.loop.sizes]

    def _offset(self, access: Access, element: int) -> int:
        return offset_of(unravel(element, self._shape), access.strides)
