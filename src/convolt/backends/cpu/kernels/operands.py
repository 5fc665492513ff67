"""The operands of a product in integers or in pairs, which are scaled as its loops reach them.

Each thread keeps one block of rows of `a`, and all panels of `b` for one block of depth. Weights
arrive scaled. Where the rows of `a` lie side by side, as in a kernel's gradient, their block is
laid out as a panel too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from convolt.backends.cpu.codegen.emitter import Emitter
from convolt.backends.cpu.codegen.registers import Index, Pointer, Register
from convolt.backends.cpu.ir.contraction import Axis, Blocking, Contraction, size_of
from convolt.backends.cpu.ir.elements import FLOAT32, Dot
from convolt.backends.cpu.ir.sizes import ceil_div, index_product, offset_of, strides_of, unravel
from convolt.backends.cpu.kernels.base import KernelEmitter, KernelOp
from convolt.backends.cpu.kernels.pairing import pair_columns, pair_rows
from convolt.backends.cpu.kernels.quantization import quantize_columns, quantize_rows

_LINE_WORDS = 16


def scratch_size(blockings: Sequence[Blocking]) -> int:
    return max((ScaledOperands(x).size for x in blockings if x.dot.scaled), default=0)


@dataclass(frozen=True)
class ScaledOperands:
    """Where they lie in the scratch: the rows' headers, the rows, then the panels."""

    blocking: Blocking

    @property
    def dot(self) -> Dot:
        return self.blocking.dot

    @cached_property
    def block_rows(self) -> int:
        return self.blocking.block_tiles * self.blocking.tile.lines * self.blocking.tile.height

    @cached_property
    def size(self) -> int:
        product, width = self.blocking.product, self.blocking.tile.width
        panels = 0 if product.quantized else ceil_div(product.columns, width)
        return self._panels_start + panels * self.dot.panel_words(self._depth, width)

    @cached_property
    def _depth(self) -> int:
        product, cut = self.blocking.product, self.blocking.cut
        return self.blocking.block_steps * size_of(product.depth[cut + 1 :]).fixed

    @cached_property
    def header_width(self) -> int:
        return ceil_div(self.block_rows, _LINE_WORDS) * _LINE_WORDS

    @property
    def _headers(self) -> int:
        return self.dot.header_rows * self.header_width

    @cached_property
    def _row_words(self) -> int:
        """An odd count of cache lines, so that the rows of a tile do not share cache sets."""
        spare = len(self._axes) > 1 or self.dot.paired
        return (ceil_div(self._depth, self.dot.depth * _LINE_WORDS) + spare | 1) * _LINE_WORDS

    @cached_property
    def _panels_start(self) -> int:
        if self.blocking.product.transposed:
            return self.dot.panel_words(self._depth, self.header_width)
        return self._headers + self.block_rows * self._row_words

    @property
    def _axes(self) -> tuple[Axis, ...]:
        return self.blocking.product.depth[self.blocking.cut :]

    def words(self, height: int, lengths: Sequence[Index]) -> tuple[Contraction, list[Index]]:
        """One tile's product, of words in place of numbers, and the lengths of its depth."""
        product, width = self.blocking.product, self.blocking.tile.width
        row, step = (1, self.header_width) if product.transposed else (self._row_words, 1)
        rows = Axis.of(1, a=height * row), Axis.of(1, a=row)
        tile = replace(product, rows=rows, panel=(width, 0))
        if self.dot.paired:
            third = ceil_div(self._depth, 3)
            thirds = Axis.of(third, 1, 3 * width), Axis.of(3, third, width)
            return replace(tile, depth=thirds), [third, 3]
        if not product.quantized:
            pairs = ceil_div(index_product(lengths), 2)
            return replace(tile, depth=(Axis.of(1, step, width),)), [pairs]
        *taps, last = self._axes
        sizes = *(axis.size.fixed for axis in taps), ceil_div(last.size.fixed, 2)
        depth = map(Axis.of, sizes, strides_of(sizes), [*(axis.b for axis in taps), width])
        merged = replace(tile, depth=tuple(depth)).merged().depth
        return replace(tile, depth=merged), [axis.size.fixed for axis in merged]

    def rows(self, scratch: Pointer, first: Index) -> tuple[Pointer, Pointer]:
        """The headers and the words of the block's rows, from the `first` on."""
        step = 1 if self.blocking.product.transposed else self._row_words
        return scratch + first, scratch.as_type(self.dot.sums) + self._headers + first * step

    def panel(self, scratch: Pointer, number: Index) -> Pointer:
        size = self.dot.panel_words(self._depth, self.blocking.tile.width)
        return scratch.as_type(self.dot.sums) + self._panels_start + number * size

    def fill_tile(self, e: Emitter, a: Pointer, height: int, rows: Sequence[Pointer]) -> None:
        lines, line = self.blocking.product.rows[-2:]
        with e.subroutine(a.address, *(x.address for x in rows)) as inner:
            a, scales, words = map(Pointer, inner.parameters, (a.element, FLOAT32, self.dot.sums))
            starts = range(self.blocking.tile.lines)
            sources = [a + i * lines.a + j * line.a for i in starts for j in range(height)]
            if self.dot.paired:
                headers = scales, scales + self.header_width
                pair_rows(inner, sources, self._axes, headers, words, self._row_words)
            else:
                quantize_rows(inner, sources, self._axes, scales, words, self._row_words)

    def fill_block(
        self, e: Emitter, a: Pointer, lengths: Sequence[Index], rows: int, scratch: Pointer
    ) -> None:
        for first, count in e.spans(rows, 4 * e.target.lanes):
            self._fill(e, a + first, 0, lengths, count, scratch + first, self.header_width)

    def fill_panel(
        self, e: Emitter, b: Pointer, lengths: Sequence[Index], columns: int, panel: Pointer
    ) -> None:
        self._fill(e, b, 1, lengths, columns, panel, self.blocking.tile.width)

    def _fill(
        self,
        e: Emitter,
        source: Pointer,
        operand: int,
        lengths: Sequence[Index],
        columns: int,
        target: Pointer,
        width: int,
    ) -> None:
        lanes, strides = e.target.lanes, [axis.strides[operand] for axis in self._axes]
        starts = range(0, columns, lanes)
        with e.subroutine(source.address, target.address, index_product(lengths)) as inner:
            source, target = map(Pointer, inner.parameters[:2], (source.element, self.dot.sums))

            def read(row: Index) -> list[Register]:
                line = source + offset_of(unravel(row, [0, *lengths[1:]]), strides)
                return [(line + x).load(lanes, min(lanes, columns - x)) for x in starts]

            quantize_columns(inner, read, inner.parameters[2], [target + x for x in starts], width)


@dataclass(frozen=True)
class ScalePanels(KernelOp):
    """Prepares packed weights, in panels of this depth and width, for the scaled dot."""

    panels: int
    depth: int
    width: int

    title = "scale weights"

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        lanes, depth, width = e.target.lanes, self.depth, self.width
        columns, dot = range(0, width, lanes), e.target.scaled_dot
        with e.share([self.panels]) as (panel,):
            source = buffers[0] + panel * depth * width
            target = buffers[1] + panel * dot.panel_words(depth, width)

            def read(row: Index) -> list[Register]:
                line = source + row * width
                return [(line + column).load(lanes) for column in columns]

            fill = pair_columns if dot.paired else quantize_columns
            fill(e, read, depth, [target + column for column in columns], width)
