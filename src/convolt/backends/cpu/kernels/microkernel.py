"""The innermost loops of a product: one tile of the result, summed in registers."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

from convolt.backends.cpu import cost
from convolt.backends.cpu.kernels.base import LINE_BYTES, KernelEmitter, dot
from convolt.backends.cpu.kernels.contraction import Axis, Contraction, Tile
from convolt.backends.cpu.registers import Index, Pointer, Register


class Accumulators:
    """The sums for `height` rows on each of the tile's lines, and `width` columns."""

    def __init__(
        self, e: KernelEmitter, product: Contraction, tile: Tile, height: int, width: int
    ) -> None:
        self.e, self.product, self.tile = e, product, tile
        self.rows = list(itertools.product(range(tile.lines), range(height)))
        self.vectors = [(x, min(tile.lanes, width - x)) for x in range(0, width, tile.lanes)]
        zero = e.constant(0, lanes=tile.lanes)
        self.sets = [
            {place: e.variable(zero) for place in itertools.product(self.rows, self.vectors)}
            for _ in range(cost.blocks.accumulator_sets(product, tile))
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
        together = depth[-1].size if self.tile.unrolled else len(self.sets)
        length = lengths[-1]
        most = length // together * together
        rounds: list[tuple[Index, Index, int]] = [(0, most, together)]
        if together > 1 and most != length:
            rounds.append((most, length, 1))
        with self.e.nest(lengths[:-1]) as outer:
            for start, stop, steps in rounds:
                with self.e.loop(stop, start, steps) as inner:
                    in_a, in_b = (dot([*outer, inner], [axis[i] for axis in depth]) for i in (1, 2))
                    each_step(in_b)
                    self._steps(a + in_a, b + in_b, depth[-1], steps)

    def _steps(self, a: Pointer, b: Pointer, axis: Axis, steps: int) -> None:
        """Each element of `a` is loaded once, for all the rows and steps that meet it."""
        product, lanes = self.product, self.tile.lanes
        meetings = defaultdict(list)
        for step, row in itertools.product(range(steps), self.rows):
            lines, line = product.rows[-2:]
            meetings[row[0] * lines.a + row[1] * line.a + step * axis.a].append((step, row))

        @cache
        def weights(step: int, column: int, count: int) -> Register:
            # Panels are padded to whole vectors; the lanes past the end are never stored.
            return (b + step * axis.b + column).load(lanes, lanes if product.panel else count)

        for offset in sorted(meetings) if self.tile.unrolled else meetings:
            shared = None if product.depthwise else (a + offset).broadcast(lanes)
            for column, count in self.vectors:
                element = shared or (a + offset + column).load(lanes, count)
                for step, row in meetings[offset]:
                    into = self.sets[step % len(self.sets)][row, (column, count)]
                    into.set(element.multiply_add(weights(step, column, count), into.get()))

    def prefetch(self, target: Pointer, strides: Sequence[int]) -> None:
        for row, (column, _) in self.sets[0]:
            if 4 * column % LINE_BYTES == 0:
                (target + dot(row, strides) + column).prefetch()

    def add(self, source: Pointer, strides: Sequence[int]) -> None:
        for (row, (column, count)), variable in self.sets[0].items():
            earlier = (source + dot(row, strides) + column).load(self.tile.lanes, count)
            variable.set(variable.get() + earlier)

    def store(self, target: Pointer, strides: Sequence[int], *, padded: bool = False) -> None:
        """With room for whole vectors, `padded` saves splitting the last one."""
        for row, (column, count) in self.sets[0]:
            value = sum(variables[row, (column, count)].get() for variables in self.sets)
            (target + dot(row, strides) + column).store(value, None if padded else count)
