"""Matrix product, and convolution with its two gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from convolt.graph.leaves import rows
from convolt.graph.pointwise import broadcast_shapes
from convolt.graph.shapes import broadcast, reshape, transpose
from convolt.graph.value import BATCH, DType, GraphError, Op, Shape, Value, require_float
from convolt.graph.value import format_shape as show
from convolt.graph.window import Pair, Window


@dataclass(frozen=True)
class MatMul(Op):
    """The product of two matrices, of two equal stacks of them, or of a batched stack and a matrix.

    Between two matrices, the batch may be the result's rows, or the axis summed over.
    """

    transpose_a: bool = False
    transpose_b: bool = False

    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        require_float("matmul", *inputs)
        a = _swapped(inputs[0].shape) if self.transpose_a else inputs[0].shape
        b = _swapped(inputs[1].shape) if self.transpose_b else inputs[1].shape
        if min(len(a), len(b)) < 2 or a[-1] != b[-2] or b[-1] == BATCH:
            raise GraphError(f"cannot multiply matrices {show(a)} and {show(b)}")
        return (*a[:-1], b[-1]), "float32"

    def gradient(self, result: Value, upstream: Value, index: int) -> Value:
        a, b = result.inputs
        if index == 0 and self.transpose_a:
            return MatMul(self.transpose_b, True)(b, upstream)
        if index == 0:
            return MatMul(False, not self.transpose_b)(upstream, b)
        if b.ndim < a.ndim:  # The sum runs over the stack too, as it does over a picture.
            pair = (upstream, a) if self.transpose_b else (a, upstream)
            pictures = (reshape(x, (BATCH, 1, x.size // x.shape[-1], x.shape[-1])) for x in pair)
            return reshape(ConvKernelGradient(Window((1, 1)), 1)(*pictures), b.shape)
        if self.transpose_b:
            return MatMul(True, self.transpose_a)(upstream, a)
        return MatMul(not self.transpose_a, False)(a, upstream)


@dataclass(frozen=True)
class ConvOp(Op):
    """A convolution, or one of its two gradients."""

    window: Window
    groups: int


class Conv(ConvOp):
    """Inputs: pictures (N, H, W, in) and a kernel (kh, kw, in / groups, out)."""

    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        x, kernel = inputs
        require_float("conv", kernel)
        self.window.output_shape(x)
        if (
            kernel.ndim != 4
            or kernel.shape[:2] != self.window.size
            or kernel.shape[2] * self.groups != x.shape[3]
            or kernel.shape[3] % self.groups
        ):
            raise GraphError(
                f"a kernel {show(kernel.shape)} does not fit pictures {show(x.shape)}, "
                f"a window of {self.window.size} and groups={self.groups}"
            )
        return self.window.output_shape(x, kernel.shape[3]), "float32"

    def gradient(self, result: Value, upstream: Value, index: int) -> Value:
        x, kernel = result.inputs
        if index == 0:
            return ConvInputGradient(self.window, self.groups, x.shape)(upstream, kernel)
        return ConvKernelGradient(self.window, self.groups)(x, upstream)


@dataclass(frozen=True)
class ConvInputGradient(ConvOp):
    """Inputs: the gradient of a convolution's output, and its kernel."""

    shape: Shape

    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        return self.shape, "float32"

    def gradient(self, result: Value, upstream: Value, index: int) -> Value:
        output_gradient, kernel = result.inputs
        if index == 0:
            return Conv(self.window, self.groups)(upstream, kernel)
        return ConvKernelGradient(self.window, self.groups)(upstream, output_gradient)


class ConvKernelGradient(ConvOp):
    """Inputs: a convolution's pictures, and the gradient of its output."""

    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        x, upstream = inputs
        return (*self.window.size, x.shape[3] // self.groups, upstream.shape[3]), "float32"

    def gradient(self, result: Value, upstream: Value, index: int) -> Value:
        x, output_gradient = result.inputs
        if index == 0:
            return ConvInputGradient(self.window, self.groups, x.shape)(output_gradient, upstream)
        return Conv(self.window, self.groups)(x, upstream)


def matmul(a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    """The product along the last two axes, which the flags swap. Any others broadcast."""
    if not (a.batched and b.ndim == 2 and not transpose_a):
        stack = broadcast_shapes("multiply stacks of the", a.shape[:-2], b.shape[:-2])
        a, b = (broadcast(x, stack + x.shape[-2:]) if x.ndim > 1 else x for x in (a, b))
    return MatMul(transpose_a, transpose_b)(a, b)


def swapped(x: Value) -> Value:
    """Each matrix of a stack, transposed."""
    return transpose(x, _swapped(tuple(range(x.ndim))))


def _swapped(sizes: Shape) -> Shape:
    return sizes[:-2] + sizes[:-3:-1]


def conv(x: Value, kernel: Value, window: Window, groups: int = 1) -> Value:
    return Conv(window, groups)(x, kernel)


def conv_transpose(x: Value, kernel: Value, window: Window, size: Pair, groups: int = 1) -> Value:
    """The transpose of `conv` on pictures of this size. Kernels are (kh, kw, out / groups, in)."""
    shape = BATCH, *size, math.prod(kernel.shape[2:3]) * groups
    if min(size) < 1 or conv(rows("", shape[1:]), kernel, window, groups).shape != x.shape:
        raise GraphError(
            f"{window} and a kernel {show(kernel.shape)} do not lead from pictures "
            f"{show(x.shape)} to {size[0]}×{size[1]}"
        )
    require_float("conv_transpose", x)
    return ConvInputGradient(window, groups, shape)(x, kernel)
