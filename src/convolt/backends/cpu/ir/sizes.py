"""Sizes, and the arithmetic of indices, whether known while compiling or only at run time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from convolt.graph import BATCH, Shape

if TYPE_CHECKING:
    from convolt.backends.cpu.codegen.registers import Index

_Index = TypeVar("_Index", int, "Index")


@dataclass(frozen=True, slots=True)
class Extent:
    """A count of elements, bytes or operations: a fixed number, plus a number for each sample."""

    fixed: int = 0
    per_sample: int = 0

    @classmethod
    def of(cls, *sizes: int) -> Extent:
        """The product of sizes, of which one may be `BATCH`."""
        count = math.prod(size for size in sizes if size != BATCH)
        return cls(0, count) if BATCH in sizes else cls(count)

    def at(self, samples: _Index) -> _Index:
        return samples * self.per_sample + self.fixed if self.per_sample else self.fixed

    def __add__(self, other: Extent) -> Extent:
        return Extent(self.fixed + other.fixed, self.per_sample + other.per_sample)

    def __mul__(self, other: Extent | int) -> Extent:
        if isinstance(other, int):
            return Extent(self.fixed * other, self.per_sample * other)
        assert not (self.per_sample and other.per_sample)
        return other * self.fixed if other.per_sample else self * other.fixed


def ceil_div(size: _Index, step: _Index) -> _Index:
    return (size + (step - 1)) // step


def next_power_of_two(count: int) -> int:
    """Vectors have so many lanes: LLVM handles no other lengths well."""
    return 1 << (count - 1).bit_length()


def strides_of(shape: Shape) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def unravel(flat: _Index, sizes: Sequence[_Index]) -> list[_Index]:
    """The position of the `flat`th element in an array of these sizes. The first is not read."""
    if len(sizes) < 2:
        return [flat] * len(sizes)
    outer = flat // sizes[-1]
    inner = 0 if sizes[-1] == 1 else flat - outer * sizes[-1]
    return unravel(outer, sizes[:-1]) + [inner]  # noqa: RUF005


def offset_of(indices: Sequence[_Index], strides: Sequence[int]) -> _Index:
    return sum(index * stride for index, stride in zip(indices, strides, strict=True) if stride)


def index_product(sizes: Sequence[Index]) -> Index:
    return sizes[0] * index_product(sizes[1:]) if sizes else 1


def shards_used(samples: Index, shards: Index) -> Index:
    """All shards of a batch but the last have equally many samples, so some may get none."""
    return ceil_div(samples, ceil_div(samples, shards))
