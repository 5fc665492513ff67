"""Restates a call's work on one sample as work on lines, such as a picture's rows of pixels.

The restated kernel is an ordinary one that takes lines for its samples, and so can do any run.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convolt.backends.cpu.ir.calls import Call
from convolt.backends.cpu.ir.contraction import Contraction
from convolt.backends.cpu.ir.sizes import Extent, ceil_div, strides_of
from convolt.backends.cpu.kernels.base import Kernel
from convolt.backends.cpu.kernels.loop import Access, Loop, Number, Store
from convolt.backends.cpu.kernels.moves import Border, TakeLines, TakeRows
from convolt.backends.cpu.kernels.product import Product

_ONE_EACH = Extent(0, 1)


class Reach(NamedTuple):
    """The elements of a buffer that the first line touches, and how far on the next one's lie."""

    start: int
    stop: int
    step: int

    @classmethod
    def of(cls, offset: int, step: int, axes: Iterable[tuple[Extent, int]]) -> Reach:
        """`axes` are the sizes and strides within one line."""
        spans = [max(size.fixed - 1, 0) * stride for size, stride in axes]
        low, high = sum(min(x, 0) for x in spans), sum(max(x, 0) for x in spans)
        return cls(offset + low, offset + high + 1, step)

    def elements(self, lines: range) -> range:
        return range(self.start + lines[0] * self.step, self.stop + lines[-1] * self.step)

    def lines(self, elements: range) -> range:
        """Those that touch any of the elements, as if there were lines without end."""
        first = (elements.start - self.stop) // self.step + 1
        return range(first, ceil_div(elements.stop - self.start, self.step))


class LineWork(NamedTuple):
    call: Call
    kernel: Kernel
    lines: int
    reaches: tuple[Reach, ...]
    """For each of the call's buffers."""

    @property
    def sums(self) -> set[bool]:
        """For the results that sum over lines: whether each sample has its own."""
        results = zip(self.call.outputs, self.reaches[len(self.call.inputs) :], strict=True)
        return {buffer.batched for buffer, reach in results if not reach.step}


_Restated = tuple[Kernel, int, list[tuple[int, Reach]]]


def by_lines(call: Call) -> list[LineWork]:
    """Nothing, if the call cannot be restated."""
    works = []
    for kernel, lines, touched in _restated(call):
        reaches = []
        for number in range(len(call.buffers)):
            starts, stops, steps = zip(*(x for n, x in touched if n == number), strict=True)
            if len(set(steps)) > 1 or steps[0] < 0:
                return []
            reaches.append(Reach(min(starts), max(stops), steps[0]))
        work = LineWork(call, kernel, lines, tuple(reaches))
        # A kernel is told once whether to add to its sums, so all of them must start together.
        results = zip(call.outputs, reaches[len(call.inputs) :], strict=True)
        if len(work.sums) > 1 or any(reach.step and not x.batched for x, reach in results):
            return []
        works.append(work)
    return works


def _restated(call: Call) -> Iterator[_Restated]:
    match kernel := call.kernel:
        case Loop(sizes=(samples, lines, _, *_)) if samples == _ONE_EACH and lines.fixed > 1:
            loop = kernel.with_accesses(lambda x: replace(x, strides=x.strides[1:]))
            loop = replace(loop, sizes=(_ONE_EACH, *kernel.sizes[2:]))
            yield loop, lines.fixed, [(x.buffer, _reach(kernel, x)) for x in kernel.accesses]
        case Product():
            yield from _product(kernel, len(call.buffers))
        case Border():
            yield from _border(kernel)
        case TakeRows(results=(((_, lines, _, *_) as shape, _),)):
            line = Reach(0, size := strides_of(shape)[1], size)
            yield TakeLines(lines, size), lines, [(0, line), (1, Reach(0, 1, 0)), (2, line)]


def _reach(loop: Loop, access: Access, lines: int = 1) -> Reach:
    """For work of which each line covers so many of the loop's."""
    sizes = Extent(lines), *loop.sizes[2:]
    return Reach.of(
        access.offset, lines * access.strides[1], zip(sizes, access.strides[1:], strict=True)
    )


def _product(kernel: Product, buffers: int) -> Iterator[_Restated]:
    """A convolution has its lines among the rows, and its kernel's gradient in the depth."""
    contractions, counts, touched = [], set(), []
    for whole in kernel.contractions:
        in_rows = whole.rows[0].size == _ONE_EACH
        samples, *rest = whole.rows if in_rows else whole.depth
        if samples.size != _ONE_EACH or not rest or rest[0].size.fixed < 2 or kernel.direct_flops:
            return
        axes = rest[0]._replace(size=_ONE_EACH), *rest[1:]
        # Two threads may write the same line, so a result must be final when it is stored.
        product = (
            replace(whole, rows=axes, blocked=False) if in_rows else replace(whole, depth=axes)
        )
        contractions.append(product)
        counts.add(rest[0].size.fixed)
        touched += list(enumerate(_operands(product, rest[0].strides)))
    if kernel.epilogue:  # It writes the results, and its last buffer is the tile at hand.
        loop, step = kernel.epilogue.loop, touched[2][1].step
        lines = step // strides_of(tuple(size.at(1) for size in loop.sizes))[1]
        touched = [(number, reach) for number, reach in touched if number < 2]
        touched += [(x.buffer, _reach(loop, x, lines)) for x in loop.accesses if x.buffer < buffers]
    if len(counts) == 1:
        yield replace(kernel, contractions=tuple(contractions)), counts.pop(), touched


def _operands(product: Contraction, steps: tuple[int, int, int]) -> Iterator[Reach]:
    axes = product.planes + product.rows + product.depth
    for array, offset in enumerate(product.offsets):
        columns = Extent(product.columns), int(array > 0 or product.depthwise)
        yield Reach.of(offset, steps[array], [*((x.size, x.strides[array]) for x in axes), columns])


def _border(border: Border) -> Iterator[_Restated]:
    """Four loops, one for each side."""
    _, height, width, channels = border.shape
    (top, bottom), (left, right) = border.padding
    line, inside = width * channels, height - top - bottom
    value = Number(np.float32(border.value).tobytes(), "float32")
    for start, lines, size in [
        (0, top, line),
        (top * line, inside, left * channels),
        ((top + 1) * line - right * channels, inside, right * channels),
        ((height - bottom) * line, bottom, line),
    ]:
        if lines * size:
            loop = Loop(
                (_ONE_EACH, Extent(size)), (value,), (Store(0, Access(0, start, (line, 1))),)
            )
            yield loop, lines, [(0, Reach(start, start + size, line))]
