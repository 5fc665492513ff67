"""Matrix product, and convolution with its two gradients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from convolt.graph.value import BATCH, DType, GraphError, Op, Shape, Value, require_float
from convolt.graph.value import format_shape as show
from convolt.graph.window import Window


@dataclass(frozen=True)
class MatMul(Op):
    """The product of two matrices. The batch is the result's rows, or the axis summed over."""

    transpose_a: bool = False
    transpose_b: bool = False

    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        require_float("matmul", *inputs)
        a = inputs[0].shape[::-1] if self.transpose_a else inputs[0].shape
        b = inputs[1].shape[::-1] if self.transpose_b else inputs[1].shape
        if len(a) != 2 or len(b) != 2 or a[1] != b[0] or b[1] == BATCH:
            raise GraphError(f"cannot multiply matrices {show(a)} and {show(b)}")
        return (a[0], b[1]), "float32"

    def gradient(self, result: Value, upstream: Value, index: int) -> Value:
        a, b = result.inputs
        if index == 0 and self.transpose_a:
            return MatMul(self.transpose_b, True)(b, upstream)
        if index == 0:
            return MatMul(False, not self.transpose_b)(upstream, b)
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
    return MatMul(transpose_a, transpose_b)(a, b)


def conv(x: Value, kernel: Value, window: Window, groups: int = 1) -> Value:
    return Conv(window, groups)(x, kernel)
