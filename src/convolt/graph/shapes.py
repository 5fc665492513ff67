"""Operations that move, repeat or reduce elements. The batch axis always stays first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from convolt.graph import leaves, pointwise
from convolt.graph.value import BATCH, DType, GraphError, Op, Shape, Value, require_float
from convolt.graph.value import format_shape as show

Axes: TypeAlias = int | Sequence[int] | None


@dataclass(frozen=True)
class Reshape(Op):
    shape: Shape

    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        (x,) = inputs
        if math.prod(x.shape) != math.prod(self.shape):
            raise GraphError(f"cannot reshape {show(x.shape)} to {show(self.shape)}")
        return self.shape, x.dtype

    def gradient(self, result: Value, upstream: Value, index: int) -> Value:
        return reshape(upstream, result.inputs[0].shape)


@dataclass(frozen=True)
class Transpose(Op):
    axes: tuple[int, ...]

    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        (x,) = inputs
        if sorted(self.axes) != list(range(x.ndim)):
            raise GraphError(f"{self.axes} is no order of the axes of {show(x.shape)}")
        return tuple(x.shape[axis] for axis in self.axes), x.dtype

    def gradient(self, result: Value, upstream: Value, index: int) -> Value:
        return transpose(upstream, [self.axes.index(axis) for axis in range(result.ndim)])


@dataclass(frozen=True)
class Broadcast(Op):
    shape: Shape

    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        (x,) = inputs
        pairs = zip(x.shape[::-1], self.shape[::-1], strict=False)
        if x.ndim > len(self.shape) or any(old not in (1, new) for old, new in pairs):
            raise GraphError(f"cannot broadcast {show(x.shape)} to {show(self.shape)}")
        return self.shape, x.dtype

    def gradient(self, result: Value, upstream: Value, index: int) -> Value:
        return sum_to(upstream, result.inputs[0].shape)


@dataclass(frozen=True)
class Slice(Op):
    axis: int
    start: int
    stop: int

    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        (x,) = inputs
        if not 0 <= self.start < self.stop <= x.shape[self.axis]:
            raise GraphError(
                f"cannot take {self.start}:{self.stop} of axis {self.axis} of {show(x.shape)}"
            )
        return resized(x.shape, self.axis, self.stop - self.start), x.dtype

    def gradient(self, result: Value, upstream: Value, index: int) -> Value:
        return pad(upstream, self.axis, self.start, result.inputs[0].shape[self.axis])


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        first = inputs[0]
        kinds = {(x.ndim, resized(x.shape, self.axis, 1), x.dtype) for x in inputs}
        if len(kinds) > 1 or any(x.shape[self.axis] == BATCH for x in inputs):
            listed = ", ".join(f"{x.dtype} {show(x.shape)}" for x in inputs)
            raise GraphError(f"cannot join {listed} along axis {self.axis}")
        size = sum(x.shape[self.axis] for x in inputs)
        return resized(first.shape, self.axis, size), first.dtype

    def gradient(self, result: Value, upstream: Value, index: int) -> Value:
        sizes = [x.shape[self.axis] for x in result.inputs]
        start = sum(sizes[:index])
        return Slice(self.axis, start, start + sizes[index])(upstream)


@dataclass(frozen=True)
class Gather(Op):
    """Each sample picks along one axis by its own int32 indices, clamped to it. No gradient."""

    axis: int

    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        x, indices = inputs
        if not (x.batched and self.axis > 0 and indices.batched and indices.ndim == 2):
            raise GraphError(
                "gather takes a batched value, indices of shape (N, count) and an axis after the "
                f"batch, not {show(x.shape)}, {show(indices.shape)}, {self.axis}"
            )
        if indices.dtype != "int32":
            raise GraphError(f"gather takes int32 indices, not {indices.dtype}")
        return resized(x.shape, self.axis, indices.shape[1]), x.dtype

    def gradient(self, result: Value, upstream: Value, index: int) -> Value:
        raise GraphError("gather has no gradient: use it on data, before any trainable weight")


@dataclass(frozen=True)
class Reduce(Op):
    function: Literal["sum", "max"]
    axes: tuple[int, ...]
    keepdims: bool

    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        (x,) = inputs
        require_float(self.function, x)
        if self.keepdims:
            return self.kept_shape(x.shape), x.dtype
        return tuple(size for axis, size in enumerate(x.shape) if axis not in self.axes), x.dtype

    def kept_shape(self, shape: Shape) -> Shape:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(shape))

    def gradient(self, result: Value, upstream: Value, index: int) -> Value:
        (x,) = result.inputs
        kept = self.kept_shape(x.shape)
        if self.function == "sum":
            return broadcast(reshape(upstream, kept), x.shape)
        winners = pointwise.equal(x, reshape(result, kept))
        return winners * (reshape(upstream, kept) / reduce_sum(winners, self.axes, keepdims=True))


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def checked_axis(x: Value, axis: int) -> int:
    if not -x.ndim <= axis < x.ndim:
        raise GraphError(f"shape {show(x.shape)} has no axis {axis}")
    return axis % x.ndim


def _axes(x: Value, axes: Axes) -> tuple[int, ...]:
    listed = range(x.ndim) if axes is None else axes if isinstance(axes, Sequence) else [axes]
    return tuple(sorted({checked_axis(x, axis) for axis in listed}))


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """A batched value keeps `BATCH` as its first size."""
    return x if x.shape == tuple(shape) else Reshape(leaves.as_shape(shape))(x)


def transpose(x: Value, axes: Sequence[int]) -> Value:
    return Transpose(leaves.as_shape(axes))(x)


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else Broadcast(leaves.as_shape(shape))(x)


def narrow(x: Value, axis: int, start: int, stop: int) -> Value:
    """The elements from `start` up to `stop` along one axis."""
    return Slice(checked_axis(x, axis), start, stop)(x)


def concat(values: Sequence[Value], axis: int = -1) -> Value:
    return values[0] if len(values) == 1 else Concat(checked_axis(values[0], axis))(*values)


def pad(x: Value, axis: int, start: int, size: int, fill: float = 0) -> Value:
    """An axis of `size` elements, with those of `x` from `start` on: the reverse of `narrow`."""

    def filled(count: int) -> list[Value]:
        return [broadcast(leaves.constant(fill), resized(x.shape, axis, count))] if count else []

    return concat([*filled(start), x, *filled(size - start - x.shape[axis])], axis)


def gather(x: Value, indices: Value, axis: int) -> Value:
    return Gather(checked_axis(x, axis))(x, indices)


def reduce_sum(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    chosen = _axes(x, axes)
    return Reduce("sum", chosen, keepdims)(x) if chosen else x


def reduce_max(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    """Equal maxima share the gradient."""
    chosen = _axes(x, axes)
    return Reduce("max", chosen, keepdims)(x) if chosen else x


def reduce_mean(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    sizes = [x.shape[axis] for axis in _axes(x, axes)]
    count = math.prod(size for size in sizes if size != BATCH)
    share = 1 / (leaves.batch_size() * count if BATCH in sizes else count)
    return reduce_sum(x, axes, keepdims=keepdims) * share


def sum_to(x: Value, shape: Shape) -> Value:
    """Undo a broadcast from `shape` by summing."""
    extra = x.ndim - len(shape)
    repeated = [extra + axis for axis, size in enumerate(shape) if size != x.shape[extra + axis]]
    return reshape(reduce_sum(x, [*range(extra), *repeated], keepdims=not extra), shape)
