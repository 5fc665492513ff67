"""Pooling and its gradient, on pictures that are already padded."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from convolt.backends.cpu.codegen.registers import Index, Pointer, Register
from convolt.backends.cpu.ir.sizes import next_power_of_two, offset_of, strides_of
from convolt.backends.cpu.kernels.base import KernelEmitter, KernelOp
from convolt.backends.cpu.kernels.moves import fill
from convolt.graph import Shape
from convolt.graph.window import Pair

_UNROLLED_TAPS = 16


@dataclass(frozen=True)
class _WindowKernel(KernelOp):
    function: str
    size: Pair
    stride: Pair
    pictures: Shape
    pooled: Shape

    def _windows(
        self, e: KernelEmitter, sample: Index, row: Index
    ) -> Iterator[tuple[Index, Index, int]]:
        """For one row of windows: the offset in the pictures, that in the result, and a count."""
        with e.loop(self.pooled[2]) as column:
            for channel, count in e.spans(self.pooled[3], 2 * e.target.lanes):
                corner = [sample, row * self.stride[0], column * self.stride[1], channel]
                place = offset_of([sample, row, column, channel], strides_of(self.pooled))
                yield offset_of(corner, strides_of(self.pictures)), place, count

    def _taps(self, e: KernelEmitter, lanes: int) -> Iterator[tuple[Index, Register]]:
        """Each place in a window: its offset, and its number in every lane."""
        strides = strides_of(self.pictures)[1:3]
        if math.prod(self.size) <= _UNROLLED_TAPS:
            for number, tap in enumerate(itertools.product(*map(range, self.size))):
                yield offset_of(tap, strides), e.constant(number, "i32", lanes)
            return
        counter = e.local(e.constant(0, "i32", lanes))
        with e.nest(self.size) as place:
            yield offset_of(place, strides), counter.get()
            counter.set(counter.get() + 1)


@dataclass(frozen=True)
class PoolKernel(_WindowKernel):
    """A second result, if asked for, is the number of each window's first maximum."""

    title = "pool"

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        pictures, result, *winners = buffers
        with e.share([e.count, self.pooled[1]]) as (sample, row):
            for corner, place, count in self._windows(e, sample, row):
                lanes = next_power_of_two(count)
                window = pictures + corner
                # Starting from a real element keeps a NaN that fills the window.
                start = window.load(lanes, count)
                best = e.local(start if self.function == "max" else start.like(0))
                winner = e.local(e.constant(0, "i32", lanes))
                for offset, number in self._taps(e, lanes):
                    value, so_far = (window + offset).load(lanes, count), best.get()
                    best.set(so_far + value if self.function == "sum" else so_far.at_least(value))
                    winner.set((so_far < value).choose(number, winner.get()))
                (result + place).store(best.get(), count)
                for target in winners:
                    (target + place).store(winner.get(), count)


@dataclass(frozen=True)
class UnpoolKernel(_WindowKernel):
    """Inputs: the gradient of the pooled result and, for a maximum, the winners."""

    title = "unpool"

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        upstream, *winners, result = buffers
        picture_size = math.prod(self.pictures[1:])
        overlapping = any(step < size for step, size in zip(self.stride, self.size, strict=True))
        covered = math.prod(self.pooled[1:]) * math.prod(self.size) == picture_size
        with e.share([e.count]) as (sample,):
            if overlapping or not covered:
                fill(e, result + sample * picture_size, picture_size, 0)
            with e.loop(self.pooled[1]) as row:
                for corner, place, count in self._windows(e, sample, row):
                    lanes = next_power_of_two(count)
                    gradient = (upstream + place).load(lanes, count)
                    found = [(source + place).load(lanes, count) for source in winners]
                    window = result + corner
                    for offset, number in self._taps(e, lanes):
                        share = found[0].equals(number).choose(gradient, 0) if found else gradient
                        if overlapping:
                            share += (window + offset).load(lanes, count)
                        (window + offset).store(share, count)
