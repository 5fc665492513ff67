"""Pooling and its gradient. An average is a sum, scaled."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from convolt.graph.leaves import constant
from convolt.graph.pointwise import maximum, where
from convolt.graph.shapes import narrow, pad
from convolt.graph.value import DType, GraphError, Op, Shape, Value
from convolt.graph.window import Window


@dataclass(frozen=True)
class PoolOp(Op):
    function: Literal["max", "sum"]
    window: Window


class Pool(PoolOp):
    """The maximum or sum of each window, padding left out."""

    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        window = self.window
        if window.dilation != (1, 1):
            raise GraphError("pooling takes no dilation")
        if any(max(pads) >= size for pads, size in zip(window.padding, window.size, strict=True)):
            raise GraphError(
                f"padding {window.padding} must be smaller than the pooling window {window.size}"
            )
        return window.output_shape(inputs[0]), "float32"

    def gradient(self, result: Value, upstream: Value, index: int) -> Value:
        return PoolGradient(self.function, self.window)(result.inputs[0], upstream)


class PoolGradient(PoolOp):
    """Inputs: the pooled pictures, and the gradient of the output. The first maximum wins."""

    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        return inputs[0].shape, "float32"

    def gradient(self, result: Value, upstream: Value, index: int) -> Value | None:
        if index == 0:
            return None  # A small change to the pictures moves no maximum.
        if self.function == "sum":
            return Pool("sum", self.window)(upstream)
        return _at_maxima(result.inputs[0], upstream, self.window)


def _at_maxima(x: Value, values: Value, window: Window) -> Value:
    """For each window, the element of `values` that lies where `x` has its first maximum."""
    for axis in (2, 1):
        taps = zip(_taps(x, window, axis, -np.inf), _taps(values, window, axis, 0), strict=True)
        x, values = next(taps)
        for tap, value in taps:
            x, values = maximum(x, tap), where(x < tap, value, values)
    return values


def _taps(x: Value, window: Window, axis: int, fill: float) -> Iterator[Value]:
    """For each place of the window along one axis, what all windows see there."""
    size, stride = window.size[axis - 1], window.stride[axis - 1]
    before, after = window.padding[axis - 1]
    x = pad(x, axis, before, before + x.shape[axis] + after, fill)
    strided = Pool("sum", Window((1, 1), (stride, 1) if axis == 1 else (1, stride)))
    for start in range(size):
        yield strided(narrow(x, axis, start, x.shape[axis] - size + start + 1))


def max_pool(x: Value, window: Window) -> Value:
    return Pool("max", window)(x)


def average_pool(x: Value, window: Window, *, count_padding: bool) -> Value:
    total = Pool("sum", window)(x)
    if count_padding or window.padding == ((0, 0), (0, 0)):
        return total * (1 / (window.size[0] * window.size[1]))
    for axis, shape in enumerate([(-1, 1, 1), (-1, 1)]):
        starts = np.arange(total.shape[axis + 1]) * window.stride[axis] - window.padding[axis][0]
        inside = np.minimum(starts + window.size[axis], x.shape[axis + 1]) - starts.clip(0)
        total = total * constant(1 / inside.reshape(shape))
    return total
