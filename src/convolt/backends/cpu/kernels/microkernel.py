"""The innermost loops of a product: one tile of the result, summed in registers."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

from convolt.backends.cpu.codegen.registers import Index, Pointer, Register
from convolt.backends.cpu.ir.contraction import Axis, Blocking
from convolt.backends.cpu.ir.sizes import offset_of
from convolt.backends.cpu.kernels.base import LINE_BYTES, KernelEmitter


class Accumulators:
    """The sums for `height` rows on each of the tile's lines, and `width` columns."""

    def __init__(self, e: KernelEmitter, blocking: Blocking, height: int, width: int) -> None:
        tile = self.tile = blocking.tile
        self.e, self.product, self.dot = e, blocking.product, blocking.dot
        self.rows = list(itertools.product(range(tile.lines), range(height)))
        self.vectors = [(x, min(tile.lanes, width - x)) for x in range(0, width, tile.lanes)]
        zero = e.constant(0, self.dot.sums.computed, tile.lanes)
        self.sets = [
            {place: e.local(zero) for place in itertools.product(self.rows, self.vectors)}
            for _ in range(blocking.sets)
        ]

    def multiply(
        self,
        a: Pointer,
        b: Pointer,
        depth: Sequence[Axis],
        lengths: Sequence[Index],
        each_step: Callable[[Index], None],
    ) -> None:
        """Go through `lengths` steps of the axes of depth. `each_step` is told the offset in b."""
        whole = self.tile.unrolled or self.dot.paired
        together = depth[-1].size.fixed if whole else len(self.sets)
        write = self._paired_steps if self.dot.paired else self._steps
        length = lengths[-1]
        most = length // together * together
        rounds: list[tuple[Index, Index, int]] = [(0, most, together)]
        if together > 1 and most != length:
            rounds.append((most, length, 1))
        with self.e.nest(lengths[:-1]) as outer:
            for start, stop, steps in rounds:
                with self.e.loop(stop, start, steps) as inner:
                    in_a = offset_of([*outer, inner], [axis.a for axis in depth])
                    in_b = offset_of([*outer, inner], [axis.b for axis in depth])
                    each_step(in_b)
                    write(a + in_a, b + in_b, depth[-1], steps)

    def _steps(self, a: Pointer, b: Pointer, axis: Axis, steps: int) -> None:
        """Each element of `a` is loaded once, for all the rows and steps that use it."""
        product, lanes = self.product, self.tile.lanes
        uses = defaultdict(list)
        for step, row in itertools.product(range(steps), self.rows):
            lines, line = product.rows[-2:]
            uses[row[0] * lines.a + row[1] * line.a + step * axis.a].append((step, row))

        @cache
        def weights(step: int, column: int, count: int) -> Register:
            # Panels are padded to whole vectors; the lanes past the end are never stored.
            return (b + step * axis.b + column).load(lanes, lanes if product.panel else count)

        for offset in sorted(uses) if self.tile.unrolled else uses:
            shared = None if product.depthwise else (a + offset).broadcast(lanes)
            for column, count in self.vectors:
                element = shared or (a + offset + column).load(lanes, count)
                for step, row in uses[offset]:
                    into = self.sets[step % len(self.sets)][row, (column, count)]
                    factor = weights(step, column, count)
                    into.set(element.dot(self.dot, factor, into.get()))

    def _paired_steps(self, a: Pointer, b: Pointer, axis: Axis, steps: int) -> None:
        """Three steps in two multiplications: a pair, and then a plain product."""
        lanes, strides = self.tile.lanes, [x.a for x in self.product.rows[-2:]]
        for group in (0, 1), (2,):
            weights = [[(b + n * axis.b + x).load(lanes) for n in group] for x, _ in self.vectors]
            for row in self.rows:
                x = [(a + offset_of(row, strides) + n * axis.a).broadcast(lanes) for n in group]
                for vector, w in zip(self.vectors, weights, strict=True):
                    left, right = (x[0] + w[1], x[1] + w[0]) if len(group) == 2 else (x[0], w[0])
                    into = self.sets[0][row, vector]
                    into.set(left.multiply_add(right, into.get()))

    def scale(self, rows: Pointer, row_width: int, columns: Pointer) -> None:
        """Undo the scaling of each row and each column, and take off the excesses of pairs."""
        lanes = self.tile.lanes
        across = {vector: (columns + vector[0]).load(lanes) for vector in self.vectors}
        scaled = {}
        for number, row in enumerate(self.rows):
            down = (rows + number).broadcast(lanes)
            for vector in self.vectors:
                total = self._total(row, vector).convert("sitofp", "float")
                if self.dot.paired:
                    total -= (rows + row_width + number).broadcast(lanes)
                    total -= (columns + self.tile.width + vector[0]).load(lanes)
                scaled[row, vector] = self.e.local(total * across[vector] * down)
        self.sets = [scaled]

    def _total(self, row: tuple[int, int], vector: tuple[int, int]) -> Register:
        first, *others = (variables[row, vector].get() for variables in self.sets)
        return sum(others, first)

    def prefetch(self, target: Pointer, strides: Sequence[int]) -> None:
        for row, (column, _) in self.sets[0]:
            if target.element.bytes * column % LINE_BYTES == 0:
                (target + offset_of(row, strides) + column).prefetch()

    def add(self, source: Pointer, strides: Sequence[int]) -> None:
        for (row, (column, count)), variable in self.sets[0].items():
            earlier = (source + offset_of(row, strides) + column).load(self.tile.lanes, count)
            variable.set(variable.get() + earlier)

    def store(self, target: Pointer, strides: Sequence[int], *, padded: bool = False) -> None:
        """`padded` says that the target has room for whole vectors, even past the last column."""
        for row, (column, count) in self.sets[0]:
            value = self._total(row, (column, count))
            (target + offset_of(row, strides) + column).store(value, None if padded else count)
