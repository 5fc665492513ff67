"""Kernels that only move data: picking, resampling, filling borders and packing matrices."""

from __future__ import annotations

import math
from dataclasses import dataclass

from convolt.backends.cpu.codegen.emitter import Emitter
from convolt.backends.cpu.codegen.registers import Pointer, Register
from convolt.backends.cpu.ir.sizes import (
    Extent,
    ceil_div,
    next_power_of_two,
    offset_of,
    shards_used,
    strides_of,
)
from convolt.backends.cpu.kernels.base import Kernel, KernelEmitter, KernelOp, combine
from convolt.graph import Shape

_SPAN = 16_384
"""Long rows are copied in spans of this many elements, which threads can share."""


def copy(e: KernelEmitter, source: Pointer, target: Pointer, size: int) -> None:
    for start, count in e.spans(size, 4 * e.target.lanes):
        (target + start).store((source + start).load_as_stored(count))


def fill(e: KernelEmitter, target: Pointer, size: int, value: float) -> None:
    for start, count in e.spans(size, e.target.lanes):
        (target + start).store(value, count)


@dataclass(frozen=True)
class TakeRows(KernelOp):
    """Inputs: a table, and row numbers that were checked against it."""

    title = "take rows"

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        table, numbers, result = buffers
        size = math.prod(self.results[0][0][1:])
        with e.share([e.count, ceil_div(size, _SPAN)]) as (sample, piece):
            row, start = (numbers + sample).load().convert("zext", "i64"), piece * _SPAN
            for count in e.cases(piece, size, _SPAN):
                copy(e, table + row * size + start, result + sample * size + start, count)


@dataclass(frozen=True)
class TakeLines(Kernel):
    """`TakeRows` for a band of one sample, which has so many lines of this size."""

    lines: int
    size: int

    title = TakeRows.title

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        table, numbers, result = buffers
        sample = table + numbers.load().convert("zext", "i64") * (self.lines * self.size)
        with e.loop(e.count) as line:
            copy(e, sample + line * self.size, result + line * self.size, self.size)


@dataclass(frozen=True)
class TakeAlong(KernelOp):
    """Inputs: an array with `length` elements along `axis`, and each sample's indices."""

    axis: int
    length: int

    title = "gather"

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        source, indices, result = buffers
        shape = self.results[0][0]
        outer, picks = math.prod(shape[1 : self.axis]), shape[self.axis]
        inner = math.prod(shape[self.axis + 1 :])
        with e.share([e.count, outer]) as (sample, place), e.loop(picks) as pick:
            index = (indices + sample * picks + pick).load().convert("sext", "i64")
            index = index.at_least(0).at_most(self.length - 1)
            line = sample * outer + place
            target = result + (line * picks + pick) * inner
            copy(e, source + (line * self.length + index) * inner, target, inner)


@dataclass(frozen=True)
class Shuffle(KernelOp):
    """Puts the elements of each row in this order, as a channel shuffle does, in whole vectors."""

    order: Shape

    title = "shuffle"

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        size, lanes = len(self.order), e.target.lanes
        with e.share([e.count * (math.prod(self.results[0][0][1:]) // size)]) as (row,):
            source, result = (buffer + row * size for buffer in buffers)
            for start in range(0, size, lanes):
                picks = self.order[start : start + lanes]
                found = e.constant(0, lanes=lanes)
                for first in sorted({pick - pick % lanes for pick in picks}):
                    vector = (source + first).load(lanes, min(lanes, size - first))
                    new = {n: x - first for n, x in enumerate(picks) if 0 <= x - first < lanes}
                    found = vector.shuffle((new.get(n, lanes + n) for n in range(lanes)), found)
                (result + start).store(found, len(picks))


@dataclass(frozen=True)
class ResampleKernel(KernelOp):
    """Inputs: an array with `length` elements along `axis`; each result's indices and weights."""

    axis: int
    length: int
    taps: int

    title = "resample"

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        source, indices, weights, result = buffers
        shape = self.results[0][0]
        size, inner = shape[self.axis], math.prod(shape[self.axis + 1 :])
        with e.share([Extent.of(*shape[: self.axis]).at(e.count), size]) as (line, place):
            for start, count in e.spans(inner, 4 * e.target.lanes):
                lanes = next_power_of_two(count)
                total = e.local(e.constant(0, lanes=lanes))
                with e.loop(self.taps) as tap:
                    index = (indices + place * self.taps + tap).load().convert("sext", "i64")
                    weight = (weights + place * self.taps + tap).broadcast(lanes)
                    read = source + (line * self.length + index) * inner + start
                    total.set(read.load(lanes, count).multiply_add(weight, total.get()))
                (result + (line * size + place) * inner + start).store(total.get(), count)


@dataclass(frozen=True)
class Border(Kernel):
    """Fills the padding of pictures, whose inside a loop writes. `shape` includes the padding."""

    shape: Shape
    padding: tuple[tuple[int, int], tuple[int, int]]
    value: float

    title = "border"

    def takes_bfloat16(self, buffer: int) -> bool:
        return True

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        _, height, width, channels = self.shape
        (top, bottom), (left, right) = self.padding
        line = width * channels
        with e.share([e.count, height]) as (sample, row):
            start = buffers[0] + (sample * height + row) * line
            inside = (e.index(row) >= top) & (e.index(row) < height - bottom)
            with e.when(inside):
                fill(e, start, left * channels, self.value)
                fill(e, start + (width - right) * channels, right * channels, self.value)
            with e.when(~inside):
                fill(e, start, line, self.value)


@dataclass(frozen=True)
class JoinShards(Kernel):
    """Combines the sums that the shards of a batch made, in a fixed order."""

    function: str
    size: int
    stride: int
    shards: int

    title = "join shards"

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        shards, result = buffers
        span = 4 * e.target.lanes
        used = shards_used(e.count, self.shards)
        with e.share([ceil_div(self.size, span)]) as (piece,):
            for count in e.cases(piece, self.size, span):
                first, lanes = shards + piece * span, next_power_of_two(count)
                joined = e.local(first.load(lanes, count))
                with e.loop(used, start=1) as shard:
                    more = (first + shard * self.stride).load(lanes, count)
                    joined.set(combine(self.function, joined.get(), more))
                (result + piece * span).store(joined.get(), count)


@dataclass(frozen=True)
class Pack(KernelOp):
    """Copies matrices into panels of columns, each of which a product then reads straight through.

    The `layout` is (groups, panels, taps, depth, panel width). `strides` are the source's for
    (group, tap, depth, column): one of the last two is 1.
    """

    layout: Shape
    columns: int
    offset: int
    strides: tuple[int, int, int, int]

    title = "pack"

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        self.write(e, buffers[0], buffers[1], shared=True)

    def write(self, e: KernelEmitter, source: Pointer, result: Pointer, *, shared: bool) -> None:
        groups, panels, taps, depth, width = self.layout
        side, loops = e.target.lanes, e.share if shared else e.nest
        with loops([groups, taps, ceil_div(depth, side), panels]) as (group, tap, block, panel):
            corner = [group, tap, block * side, panel * width]
            origin = source + self.offset + offset_of(corner, self.strides)
            target = result + (((group * panels + panel) * taps + tap) * depth + corner[2]) * width
            for height in e.cases(block, depth, side):
                for used in e.cases(panel, self.columns, width):
                    for column, count in e.spans(used, side):
                        square = origin + column * self.strides[3]
                        self._copy(e, square, target + column, height, count)

    def _copy(self, e: Emitter, square: Pointer, target: Pointer, height: int, width: int) -> None:
        (*_, down, across), panel = self.strides, self.layout[-1]
        if across == 1:
            for row in range(height):
                line = (square + row * down).load(next_power_of_two(width), width)
                (target + row * panel).store(line, width)
            return
        side = next_power_of_two(max(height, width))
        # Transposing is long code, so all matrices share it, whatever their strides.
        with e.subroutine(square.address, target.address, across, panel) as inner:
            square, target = map(Pointer, inner.parameters, (square.element, target.element))
            step_in, step_out = inner.parameters[2:]
            lines = [(square + step_in * column).load(side, height) for column in range(width)]
            lines = _transposed(lines + [lines[0].like(0)] * (side - width))
            for row, line in enumerate(lines[:height]):
                (target + step_out * row).store(line, width)


@dataclass(frozen=True)
class PackStack(KernelOp):
    """Packs each matrix of a stack. `strides` are the source's, for the axes of the stack."""

    strides: Shape
    pack: Pack

    title = "pack"

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        shape, axes = self.results[0][0], len(self.strides)
        with e.share([Extent.of(size).at(e.count) for size in shape[:axes]]) as place:
            source = buffers[0] + offset_of(place, self.strides)
            result = buffers[1] + offset_of(place, strides_of(shape)[:axes])
            self.pack.write(e, source, result, shared=False)


def _transposed(lines: list[Register]) -> list[Register]:
    """Transpose a square by swapping ever smaller blocks across its diagonal."""
    side = len(lines)
    lines = list(lines)
    block = side // 2
    while block:
        low = [lane + side - block if lane & block else lane for lane in range(side)]
        high = [lane + block for lane in low]
        for upper in (row for row in range(side) if not row & block):
            a, b = lines[upper], lines[upper + block]
            lines[upper], lines[upper + block] = a.shuffle(low, b), a.shuffle(high, b)
        block //= 2
    return lines
