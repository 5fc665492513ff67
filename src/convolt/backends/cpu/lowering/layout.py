"""Layouts that the lowering adds to the graph: padding, taps and packed weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from convolt import graph
from convolt.backends.cpu.ir.sizes import ceil_div
from convolt.backends.cpu.kernels.base import ArrayType
from convolt.backends.cpu.kernels.moves import Pack
from convolt.graph import DType, Value, Window
from convolt.graph.value import Op
from convolt.graph.window import Pair


@dataclass(frozen=True)
class Pad(Op):
    """Spares kernels all edge cases, and no copy is made: the input's own loop fills the inside."""

    padding: tuple[Pair, Pair]
    value: float

    def infer(self, inputs: Sequence[Value]) -> ArrayType:
        batch, height, width, channels = inputs[0].shape
        down, across = map(sum, self.padding)
        return (batch, height + down, width + across, channels), "float32"

    def gradient(self, result: Value, upstream: Value, index: int) -> Value:
        return unpadded(upstream, self.padding)


@dataclass(frozen=True)
class Tap(Op):
    """One place of every window. Loops read it where it lies, so pooling is pointwise."""

    window: Window
    place: tuple[int, ...]

    def infer(self, inputs: Sequence[Value]) -> ArrayType:
        return self.window.output_shape(inputs[0]), "float32"


@dataclass(frozen=True)
class AsBytes(Op):
    """Small whole numbers. They are stored at once, so that their large sources need not be."""

    def infer(self, inputs: Sequence[Value]) -> ArrayType:
        return inputs[0].shape, "uint8"


def padded(x: Value, padding: Sequence[Pair], value: float = 0) -> Value:
    return Pad((padding[0], padding[1]), value)(x) if any(map(sum, padding)) else x


def padded_to(x: Value, before: Pair, size: Pair) -> Value:
    """What does not fit is cut off: a stride may leave the last pixels unread."""
    for axis, room in enumerate((size[0] - before[0], size[1] - before[1]), start=1):
        x = x if x.shape[axis] <= room else graph.narrow(x, axis, 0, room)
    return padded(x, [(before[i], size[i] - before[i] - x.shape[i + 1]) for i in (0, 1)])


def unpadded(x: Value, padding: Sequence[Pair]) -> Value:
    for axis, (before, after) in enumerate(padding, start=1):
        if before or after:
            x = graph.narrow(x, axis, before, x.shape[axis] - after)
    return x


@dataclass(frozen=True)
class Filters:
    """A kernel, seen as one (depth, columns) matrix for each group and tap."""

    value: Value
    groups: int
    taps: int
    depth: int
    columns: int
    offset: int
    strides: tuple[int, int, int, int]

    @classmethod
    def of(cls, kernel: Value, groups: int = 1, *, backward: bool = False) -> Filters:
        """On the way back, the taps are reversed and each matrix is transposed."""
        *_, inputs, width = kernel.shape
        outputs, tap = width // groups, inputs * width
        taps = kernel.size // tap
        if backward:
            strides = outputs, -tap, 1, width
            return cls(kernel, groups, taps, outputs, inputs, (taps - 1) * tap, strides)
        return cls(kernel, groups, taps, inputs, outputs, 0, (outputs, tap, width, 1))

    def packed(self, width: int, dtype: DType = "float32") -> Value:
        shape = self.groups, ceil_div(self.columns, width), self.taps, self.depth, width
        return Pack(((shape, dtype),), shape, self.columns, self.offset, self.strides)(self.value)
