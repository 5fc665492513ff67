"""A program as ONNX nodes.

ONNX convolves and pools channels first. Pictures are transposed when that is first needed, and stay
so through all that can work either way, so that a network's body has no transposes in it. Dense
layers within the body, as in squeeze-and-excite, are 1×1 convolutions for the same reason.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
from onnx import helper

from convolt.backends.device import Arrays
from convolt.graph import Program, Window, leaves, pointwise, pooling, products, shapes
from convolt.graph.differentiation import Composite
from convolt.graph.resampling import Resample
from convolt.graph.value import BATCH, Array, Shape, Value, ancestors
from convolt.interchange.onnx.builder import Builder, Tensor, element_type
from convolt.interchange.onnx.composites import COMPOSITES, RESIZE_MODES, upsampled

_NCHW, _NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
_OPERATORS = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "negate": "Neg",
    "less_equal": "LessOrEqual",
    "xor": "BitwiseXor",
}
"""All other pointwise functions have the same name in ONNX, with a capital."""


def to_proto(program: Program, variables: Arrays) -> onnx.ModelProto:
    """A program that changes nothing. Its tables become inputs, of any batch size."""
    if program.updates or program.arguments or not program.tables:
        raise ValueError("only a program with tables, and no updates or arguments, can be exported")
    program = program.simplified(keep={*COMPOSITES, *RESIZE_MODES})
    lowering = _Lowering(program, variables)
    return lowering.onnx.model(
        [_described(name, x.shape, x.dtype) for name, x in program.tables.items()],
        [_described(name, x.shape, x.dtype) for name, x in program.outputs.items()],
        {name: lowering.tensor(x) for name, x in program.outputs.items()},
    )


def _described(name: str, shape: Shape, dtype: str) -> onnx.ValueInfoProto:
    sizes = ["batch" if size == BATCH else size for size in shape]
    return helper.make_tensor_value_info(name, element_type(dtype), sizes)


def _integers(*numbers: int) -> Array:
    return np.array(numbers, np.int64)


def _as_pictures(x: Value) -> Shape:
    """The shape with four axes. A row of channels is a picture of one pixel."""
    missing = (1,) * (4 - x.ndim)
    return (BATCH, *missing, *x.shape[1:]) if x.batched else (*missing, *x.shape)


def _geometry(window: Window) -> dict[str, Any]:
    (top, bottom), (left, right) = window.padding
    return {
        "kernel_shape": window.size,
        "strides": window.stride,
        "pads": (top, left, bottom, right),
    }


class _Lowering:
    def __init__(self, program: Program, variables: Arrays) -> None:
        self.onnx = Builder()
        self.variables = variables
        self.count = self.onnx.add("Shape", next(iter(program.tables)), end=1)
        self.channels_first: set[Value] = set()
        self.body = set(ancestors(x for x in program.nodes if x.ndim == 4))
        """What comes before the last picture."""
        self.tensors: dict[tuple[Value, bool], Tensor] = {}
        for node in program.nodes:  # The builder drops the arithmetic that a composite replaces.
            first = self._suits_channels_first(node)
            if first:
                self.channels_first.add(node)
            self.tensors[node, first] = self._primitive(node, first)

    def _suits_channels_first(self, node: Value) -> bool:
        if isinstance(node.op, products.Conv | products.ConvInputGradient | pooling.Pool):
            return True
        if isinstance(node.op, Composite) and node.op.name in RESIZE_MODES:
            return True
        if self.channels_first.isdisjoint(node.inputs):
            return False
        match node.op:
            case shapes.Reduce(_, axes, keepdims):
                return (axes == (1, 2) and node.batched) or (keepdims and node.ndim == 4)
            case shapes.Concat() | shapes.Slice() | Resample():
                return node.ndim == 4
            case shapes.Reshape():
                return node.ndim in (2, 4) and _as_pictures(node) == _as_pictures(node.inputs[0])
            case products.MatMul(False, False):
                return node in self.body and node.ndim in (2, 4) and node.inputs[1].ndim == 2
        return isinstance(node.op, pointwise.Pointwise | Composite)

    def tensor(self, x: Value, channels_first: bool = False) -> Tensor:
        """A value that has been written, with its channels first or last."""
        if (x, channels_first) not in self.tensors:
            other, shape = self.tensors[x, not channels_first], _as_pictures(x)
            if not x.shape:
                result = other
            elif shape[1:3] == (1, 1):
                flat = [shape[i] for i in _NCHW] if channels_first else x.shape
                result = self._reshape(other, flat)
            else:
                whole = other if x.ndim == 4 else self._reshape(other, shape)
                result = self.onnx.add("Transpose", whole, perm=_NCHW if channels_first else _NHWC)
            self.tensors[x, channels_first] = result
        return self.tensors[x, channels_first]

    def _conv(
        self, node: Value, window: Window, groups: int = 1, kind: str = "Conv", **settings: Any
    ) -> Tensor:
        x, kernel = node.inputs
        weights = self._reshape(self.tensor(kernel), _as_pictures(kernel))
        weights = self.onnx.add("Transpose", weights, perm=(3, 2, 0, 1))
        settings |= {"group": groups, "dilations": window.dilation, **_geometry(window)}
        return self.onnx.add(kind, self.tensor(x, True), weights, **settings)

    def _primitive(self, node: Value, channels_first: bool) -> Tensor:
        add = self.onnx.add
        match node.op:
            case products.Conv(window, groups):
                return self._conv(node, window, groups)
            case products.ConvInputGradient(window, groups, shape):
                unread = [window.unread(axis, shape[axis + 1]) for axis in (0, 1)]
                return self._conv(node, window, groups, "ConvTranspose", output_padding=unread)
            case Composite(name) if name in RESIZE_MODES:
                x = node.inputs[1]
                factors = np.divide(node.shape[1:3], x.shape[1:3])
                return upsampled(self.onnx, self.tensor(x, True), name, factors)
            case products.MatMul() if channels_first:
                return self._conv(node, Window((1, 1)))
        inputs = [self.tensor(x, channels_first) for x in node.inputs]
        place = _NHWC if channels_first else range(max((x.ndim for x in node.inputs), default=0))
        match node.op:
            case leaves.Constant():
                return node.op.array
            case leaves.Variable(name=name):
                return np.asarray(self.variables[name], node.dtype)
            case leaves.Rows(name=name):
                return name
            case leaves.BatchSize():
                return self._cast(add("Squeeze", self.count), "float32")
            case leaves.RowNumbers():
                count = self._cast(add("Squeeze", self.count), "int32")
                return add("Range", np.array(0, np.int32), count, np.array(1, np.int32))
            case Composite(name):
                return COMPOSITES[name](self.onnx, inputs[1], place[-1])
            case pointwise.Pointwise(function):
                return self._pointwise(node, function, *inputs)
            case pointwise.Cast(dtype):
                return self._cast(inputs[0], dtype)
            case shapes.Reshape(shape):
                return inputs[0] if channels_first else self._reshape(inputs[0], shape)
            case shapes.Transpose(axes):
                return add("Transpose", *inputs, perm=axes)
            case shapes.Broadcast(shape):
                return self._expand(inputs[0], shape)
            case shapes.Slice(axis, start, stop):
                return add("Slice", *inputs, *map(_integers, (start, stop, place[axis])))
            case shapes.Concat(axis):
                return add("Concat", *inputs, axis=place[axis])
            case shapes.Gather(axis):
                last = np.array(node.inputs[0].shape[axis] - 1, np.int32)
                indices = add("Clip", inputs[1], np.array(0, np.int32), last)
                lined_up = [size if own in (0, axis) else 1 for own, size in enumerate(node.shape)]
                indices = self._expand(self._reshape(indices, lined_up), node.shape)
                return add("GatherElements", inputs[0], indices, axis=axis)
            case shapes.Reduce(function, (1, 2)) if channels_first:
                kind = "GlobalMaxPool" if function == "max" else "GlobalAveragePool"
                return self._summed(add(kind, *inputs), function, node.inputs[0].shape[1:3])
            case shapes.Reduce(function, axes, keepdims):
                listed = _integers(*(place[axis] for axis in axes))
                return add(f"Reduce{function.title()}", *inputs, listed, keepdims=int(keepdims))
            case products.MatMul(transpose_a, transpose_b):
                for i in np.flatnonzero([transpose_a, transpose_b]):
                    *stack, rows, columns = range(node.inputs[i].ndim)
                    inputs[i] = add("Transpose", inputs[i], perm=[*stack, columns, rows])
                return add("MatMul", *inputs)
            case Resample() as op:
                return self._resampled(inputs[0], op, place[op.axis], node.ndim)
            case pooling.Pool("max", window):
                return add("MaxPool", *inputs, **_geometry(window))
            case pooling.Pool(function, window):
                average = add("AveragePool", *inputs, count_include_pad=1, **_geometry(window))
                return self._summed(average, function, window.size)
        raise ValueError(f"{type(node.op).__name__} is part of training, and cannot be exported")

    def _pointwise(self, node: Value, function: str, *operands: Tensor) -> Tensor:
        add = self.onnx.add
        # Runtimes fold a constant's `Mul` and `Add` into the convolution before, but no others.
        same_shape = node.inputs[0].shape == node.shape
        match function, operands:
            case "multiply", (str(x), np.ndarray() as factor) if same_shape:
                return self.onnx.scale(x, factor)
            case "subtract", (str(x), np.ndarray() as offset):
                return add("Add", x, np.asarray(-offset))
            case "where", (condition, if_true, if_false):
                return add("Where", self._cast(condition, "bool"), if_true, if_false)
            case "shift_right", (bits, distance):
                distance = add("BitwiseAnd", distance, np.array(31, np.int32))
                unsigned = (self._cast(x, "uint32") for x in (bits, distance))
                return self._cast(add("BitShift", *unsigned, direction="RIGHT"), "int32")
        result = add(_OPERATORS.get(function, function.title()), *operands)
        return self._cast(result, "float32") if function in pointwise.COMPARISONS else result

    def _resampled(self, x: Tensor, op: Resample, axis: int, axes: int) -> Tensor:
        add, lined_up = self.onnx.add, (-1, *[1] * (axes - axis - 1))
        terms = []
        for indices, weights in zip(op.indices.T, op.weights.T, strict=True):
            picked = add("Gather", x, indices.astype(np.int64), axis=axis)
            plain = (weights == 1).all()
            terms.append(picked if plain else add("Mul", picked, weights.reshape(lined_up)))
        return reduce(partial(add, "Add"), terms)

    def _summed(self, pooled: Tensor, function: str, size: Shape) -> Tensor:
        """ONNX pools by averaging, where the graph sums."""
        count = np.array(math.prod(size), np.float32)
        return pooled if function == "max" else self.onnx.scale(pooled, count)

    def _cast(self, x: Tensor, dtype: str) -> Tensor:
        return self.onnx.add("Cast", x, to=element_type(dtype))

    def _reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return self.onnx.add("Reshape", x, _integers(*shape))

    def _expand(self, x: Tensor, shape: Shape) -> Tensor:
        sizes: Tensor = _integers(*shape)
        if BATCH in shape:
            sizes = self.onnx.add("Concat", self.count, _integers(*shape[1:]), axis=0)
        return self.onnx.add("Expand", x, sizes)
