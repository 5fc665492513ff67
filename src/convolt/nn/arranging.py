"""Layers that move values about, as imported networks do. Axes count from the batch, which is 0."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from convolt import graph
from convolt.errors import number, whole
from convolt.graph import BATCH, GraphError, Shape, Value, shapes
from convolt.nn.registry import each, instance, optional
from convolt.nn.tracing import Layer, Merge, Scope

_count = partial(whole, minimum=0)


@dataclass(frozen=True)
class Reshape(Layer):
    """Each sample's values in the same order, in another shape."""

    shape: Shape

    def __post_init__(self) -> None:
        self.check(shape=each(whole))

    def forward(self, x: Value, scope: Scope) -> Value:
        return graph.reshape(x, (BATCH, *self.shape))


@dataclass(frozen=True)
class Transpose(Layer):
    """The axes after the batch, in this order."""

    axes: tuple[int, ...]

    def __post_init__(self) -> None:
        self.check(axes=each(whole))

    def forward(self, x: Value, scope: Scope) -> Value:
        return graph.transpose(x, (0, *self.axes))


@dataclass(frozen=True)
class Repeat(Layer):
    """Stretches axes of length 1, so that each sample has this shape."""

    shape: Shape

    def __post_init__(self) -> None:
        self.check(shape=each(whole))

    def forward(self, x: Value, scope: Scope) -> Value:
        return graph.broadcast(x, (BATCH, *self.shape))


@dataclass(frozen=True)
class Slice(Layer):
    """The values from `start` up to `stop` along one axis."""

    axis: int
    start: int
    stop: int

    def __post_init__(self) -> None:
        self.check(axis=whole, start=_count, stop=whole)

    def forward(self, x: Value, scope: Scope) -> Value:
        return graph.narrow(x, self.axis, self.start, self.stop)


@dataclass(frozen=True)
class Join(Merge):
    """Its inputs, one after the other along an axis."""

    axis: int

    def __post_init__(self) -> None:
        self.check(axis=whole)

    def merge(self, values: Sequence[Value], scope: Scope) -> Value:
        return graph.concat(values, self.axis)


@dataclass(frozen=True)
class Pad(Layer):
    """Adds so many values before and after, with a pair for each axis of a sample."""

    padding: tuple[tuple[int, int], ...]
    value: float = 0.0

    def __post_init__(self) -> None:
        self.check(padding=each(each(_count)), value=instance(float))

    def forward(self, x: Value, scope: Scope) -> Value:
        for axis, (before, after) in enumerate(self.padding, 1):
            x = shapes.pad(x, axis, before, before + x.shape[axis] + after, self.value)
        return x


@dataclass(frozen=True)
class Resample(Layer):
    """Along an axis, each result is a weighted sum of the values at its row of `indices`."""

    axis: int
    length: int
    """That of the axis before. The table would be wrong for any other."""
    indices: tuple[tuple[int, ...], ...] = field(repr=False)
    weights: tuple[tuple[float, ...], ...] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.check(axis=whole, length=whole)
        self.check(indices=each(each(_count)), weights=optional(each(each(number))))

    def forward(self, x: Value, scope: Scope) -> Value:
        if x.shape[self.axis : self.axis + 1] != (self.length,):
            raise GraphError(f"it was made for an axis of {self.length} values")
        return graph.resample(x, self.axis, self.indices, self.weights)
