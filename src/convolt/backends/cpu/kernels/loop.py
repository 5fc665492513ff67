"""Fused loops: any pointwise arithmetic on strided inputs, with stores and reductions at its end.

for each block of rows:
    for each span of columns:          as wide as a few vectors
        compute what is the same for all rows
        for each row of the block:
            compute the rest; store it, or add it to an accumulator
        add the accumulators to memory
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from convolt.backends.cpu.codegen.emitter import Emitter
from convolt.backends.cpu.codegen.registers import Index, Pointer, Register
from convolt.backends.cpu.ir.elements import ELEMENTS
from convolt.backends.cpu.ir.sizes import Extent, ceil_div, next_power_of_two, offset_of
from convolt.backends.cpu.kernels import arithmetic
from convolt.backends.cpu.kernels.base import Kernel, KernelEmitter, combine
from convolt.graph import DType

_BLOCK_FLOATS = 4096


@dataclass(frozen=True)
class Access:
    """Where a buffer holds each element of the loop: a stride for each axis."""

    buffer: int
    offset: int
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Number:
    data: bytes
    dtype: DType


@dataclass(frozen=True)
class Apply:
    function: str
    operands: tuple[int, ...]


Instruction: TypeAlias = Access | Number | Apply


@dataclass(frozen=True)
class Store:
    """With a `reduction`, the elements along axes of stride 0 are combined."""

    instruction: int
    access: Access
    reduction: str | None = None


@dataclass(frozen=True)
class Loop(Kernel):
    sizes: tuple[Extent, ...]
    instructions: tuple[Instruction, ...]
    stores: tuple[Store, ...]

    @cached_property
    def title(self) -> str:  # type: ignore[override]
        return "reduce" if self.reduces else "pointwise"

    @property
    def reduces(self) -> bool:
        return any(store.reduction for store in self.stores)

    @cached_property
    def accesses(self) -> list[Access]:
        loads = [x for x in self.instructions if isinstance(x, Access)]
        return loads + [store.access for store in self.stores]

    def takes_bfloat16(self, buffer: int) -> bool:
        return not any(x.reduction and x.access.buffer == buffer for x in self.stores)

    def with_accesses(self, change: Callable[[Access], Access]) -> Loop:
        body = tuple(change(x) if isinstance(x, Access) else x for x in self.instructions)
        stores = tuple(replace(store, access=change(store.access)) for store in self.stores)
        return Loop(self.sizes, body, stores)

    def _merged(self) -> Loop:
        """The same loop on the fewest axes, at least rows and columns, with dense columns."""
        axes: list[tuple[Extent, list[int]]] = []
        for axis, size in reversed(list(enumerate(self.sizes))):
            strides = [access.strides[axis] for access in self.accesses]
            dense = axes and strides == [stride * axes[0][0].fixed for stride in axes[0][1]]
            if dense and (size.fixed or len(axes) > 1):  # The count of columns must be fixed.
                axes[0] = (size * axes[0][0], axes[0][1])
            elif size != Extent(1):
                axes.insert(0, (size, strides))
        unit = (Extent(1), [0] * len(self.accesses))
        if not axes or axes[-1][0].per_sample or not set(axes[-1][1]) <= {0, 1}:
            axes.append(unit)
        if len(axes) == 1:
            axes.insert(0, unit)
        moved = {
            access: replace(access, strides=tuple(strides[number] for _, strides in axes))
            for number, access in enumerate(self.accesses)
        }
        return replace(self.with_accesses(moved.__getitem__), sizes=tuple(size for size, _ in axes))

    def _fold(self, lanes: int) -> int:
        """How many short rows go side by side, so that they fill the vectors."""
        rows, columns = (size.at(1) for size in self.sizes[-2:])
        steady = {(columns, 1), (0, 1), (0, 0)}
        if any(x.strides[-2:] not in steady for x in self.accesses):
            return 1
        folds = (fold for fold in range(1, 2 * lanes // columns + 1) if rows % fold == 0)
        return min(folds, key=lambda n: max(lanes, next_power_of_two(n * columns)) / n, default=1)

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        self._merged()._emit_nest(e, buffers)

    def _emit_nest(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        *outer, rows = (size.at(e.count) for size in self.sizes[:-1])
        columns, fold = self.sizes[-1].fixed, self._fold(e.target.lanes)
        vectors = 4 if len(self.instructions) < 2 * e.target.registers else 2
        span = columns if fold > 1 else min(columns, vectors * e.target.lanes)
        block = ceil_div(self._block_rows(span), fold) * fold
        sizes = [*outer, ceil_div(rows, block), ceil_div(columns, span)]

        # Tasks share out the axes that no store reduces, and each runs the others whole.
        axes = range(len(sizes))
        free = [a for a in axes if e.alone or all(s.access.strides[a] for s in self.stores)]
        bound = [axis for axis in axes if axis not in free]
        with e.share([sizes[a] for a in free]) as first, e.nest([sizes[a] for a in bound]) as rest:
            found = dict(zip(free + bound, first + rest, strict=True))
            *place, row_block, column_span = (found[axis] for axis in axes)
            corner = [*place, row_block * block, column_span * span]
            even = isinstance(rows, int) and rows % block == 0
            height = block if even else e.index(rows - corner[-2]).at_most(block)
            pointers = {
                x: buffers[x.buffer] + x.offset + offset_of(corner, x.strides)
                for x in self.accesses
            }
            for count in e.cases(column_span, columns, span):
                RowBlock(self, e, pointers, count, fold, corner, e.fresh).emit(height)

    def _block_rows(self, span: int) -> int:
        """One row at a time reads memory in order. Sums take many, so as to be stored seldom."""
        rows, columns = (size.fixed for size in self.sizes[-2:])
        if span < columns and not self.reduces:
            return 1
        most = max(16, _BLOCK_FLOATS // columns)
        return ceil_div(rows, ceil_div(rows, most)) if rows else most


@dataclass
class RowBlock:
    """The code for one block of rows in one span of columns, which starts at `corner`."""

    loop: Loop
    e: Emitter
    pointers: Mapping[Access, Pointer]
    columns: int
    fold: int = 1
    corner: Sequence[Index] = ()
    fresh: Register | bool = True
    """Whether sums over the batch start here."""

    def __post_init__(self) -> None:
        self.count = self.columns * self.fold
        self.lanes = next_power_of_two(self.count)
        self.values: dict[int, Register] = {}

    def emit(self, height: Index) -> None:
        e, stores = self.e, self.loop.stores
        self._compute(row=None)
        totals = {
            store: e.local(
                e.constant(0 if store.reduction == "sum" else -math.inf, lanes=self.lanes)
            )
            for store in stores
            if store.reduction and not store.access.strides[-2]
        }
        with e.loop(height, step=self.fold) as row:
            self._compute(row)
            for store in stores:
                value = arithmetic.as_number(self.values[store.instruction])
                if store.reduction and store in totals:
                    totals[store].set(combine(store.reduction, totals[store].get(), value))
                else:
                    self._store(store, value, row)
        for store, variable in totals.items():
            self._store(store, variable.get(), 0)

    def _compute(self, row: Index | None) -> None:
        """Emit the instructions still missing; with no row, those that all rows have in common."""
        for number, instruction in enumerate(self.loop.instructions):
            if number in self.values:
                continue
            match instruction:
                case Number(data, dtype):
                    value, element = np.frombuffer(data, dtype).item(), ELEMENTS[dtype].computed
                    self.values[number] = self.e.constant(value, element, self.lanes)
                case Access(strides=strides) if row is not None or not strides[-2]:
                    self.values[number] = self._load(instruction, row or 0)
                case Apply(function, operands) if all(x in self.values for x in operands):
                    known = [self.values[operand] for operand in operands]
                    self.values[number] = arithmetic.evaluate(function, known)

    def _load(self, access: Access, row: Index) -> Register:
        *_, down, across = access.strides
        source = self.pointers[access] + offset_of([row], [down])
        if not across:
            return source.broadcast(self.lanes)
        if down or self.fold == 1:
            return source.load(self.lanes, self.count)
        return source.load(self.columns).shuffle(lane % self.columns for lane in range(self.lanes))

    def _store(self, store: Store, value: Register, row: Index) -> None:
        strides, count = store.access.strides, self.count
        target = self.pointers[store.access] + offset_of([row], [strides[-2]])
        if store.reduction:
            kept = 1 if not strides[-1] else count if strides[-2] else self.columns
            value, count = _reduced_lanes(store.reduction, value, count, kept), kept
            reduced = [int(not stride) for stride in strides]
            first = self.e.index(offset_of(self.corner, reduced)).equals(0)
            if self.loop.sizes[0].per_sample and reduced[0]:
                first &= self.fresh
            earlier = target.load(value.lanes, count)
            value = first.choose(value, combine(store.reduction, earlier, value))
        target.store(value, count)


def _reduced_lanes(function: str, value: Register, count: int, kept: int) -> Register:
    """Combine every `kept`th of the first `count` lanes, by halves."""
    neutral = value.like(0 if function == "sum" else -math.inf)
    while count > kept:
        half = ceil_div(count // kept, 2) * kept
        lanes = range(half, half + next_power_of_two(half))
        upper = value.shuffle((lane if lane < count else value.lanes for lane in lanes), neutral)
        value, count = combine(function, value.resized(upper.lanes), upper), half
        neutral = neutral.resized(value.lanes)
    return value
