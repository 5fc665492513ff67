"""One step of a program, as JAX operations.

XLA's shapes are fixed, so a short batch is filled up with copies of its last row, and these are
masked out of everything that combines rows. One compiled program then serves every count.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from convolt.backends.xla import windows, winograd
from convolt.graph import BATCH, Program, Shape, Value, leaves, pointwise, pooling, products, shapes
from convolt.graph.resampling import Resample

Tensors: TypeAlias = dict[str, Array]

PRECISIONS: dict[str, tuple[DTypeLike, lax.Precision]] = {
    "float32": (jnp.float32, lax.Precision.HIGHEST),
    "tf32": (jnp.float32, lax.Precision.HIGH),
    "bfloat16": (jnp.bfloat16, lax.Precision.DEFAULT),
}
"""How convolutions and matrix products are computed. All other arithmetic is float32."""

_PIXELS_PER_BAND = 192
_ADD = pointwise.Pointwise("add")
_CONVOLUTIONS = (products.Conv, products.ConvKernelGradient)

_POINTWISE: dict[str, Callable[..., Array]] = {
    "maximum": lambda a, b: jnp.where(a < b, b, a),
    "minimum": lambda a, b: jnp.where(a > b, b, a),
    "negate": jnp.negative,
    "where": lambda condition, a, b: jnp.where(condition != 0, a, b),
    "xor": jnp.bitwise_xor,
    "shift_right": lambda a, b: a.astype(jnp.uint32) >> (b & 31).astype(jnp.uint32),
}
"""All others have the same name in JAX."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Feed:
    """What one step is given; or, with a further first axis, what several are."""

    tables: Mapping[str, Array]
    arguments: Mapping[str, Any]
    row_numbers: Array
    count: Any
    """How many of the rows are real."""


@dataclass(frozen=True)
class StepLowering:
    variables: Mapping[str, Array]
    feed: Feed
    precision: str
    devices: int
    """How many share the batch."""

    @property
    def _narrow(self) -> DTypeLike:
        return PRECISIONS[self.precision][0]

    def results(self, program: Program) -> tuple[Tensors, Tensors]:
        """The outputs and the updated variables."""
        values: dict[Value, Array] = {}
        rounded: dict[Value, Array] = {}
        shortcuts = _shortcuts(program) if self._narrow != jnp.float32 else set()
        for node in program.nodes:
            takes_rounded = node.op == _ADD or isinstance(node.op, _CONVOLUTIONS)
            known = ChainMap(rounded, values) if takes_rounded else values
            result = self._primitive(node, *(known[x] for x in node.inputs))
            values[node] = result.astype(node.dtype)
            if node in shortcuts:
                rounded[node] = windows.stored(values[node], self._narrow)
        return (
            {name: values[x] for name, x in program.outputs.items()},
            {name: values[x] for name, x in program.updated.items()},
        )

    def _primitive(self, node: Value, *inputs: Array) -> Array:
        match node.op:
            case leaves.Constant():
                return jnp.asarray(node.op.array)
            case leaves.Variable(name=name):
                return self.variables[name]
            case leaves.Argument(name=name):
                return jnp.asarray(self.feed.arguments[name])
            case leaves.Rows(name=name):
                return self.feed.tables[name]
            case leaves.RowNumbers():
                return self.feed.row_numbers
            case leaves.BatchSize():
                return jnp.asarray(self.feed.count)
            case pointwise.Pointwise(function):
                return (_POINTWISE.get(function) or getattr(jnp, function))(*inputs)
            case pointwise.Cast():
                return inputs[0]
            case shapes.Reshape(shape):
                return inputs[0].reshape(shape)
            case shapes.Transpose(axes):
                return inputs[0].transpose(axes)
            case shapes.Broadcast(shape):
                return jnp.broadcast_to(inputs[0], self._fixed(shape))
            case shapes.Slice(axis, start, stop):
                return lax.slice_in_dim(inputs[0], start, stop, axis=axis)
            case shapes.Concat(axis):
                return jnp.concatenate(inputs, axis)
            case shapes.Gather(axis):
                return jax.vmap(partial(jnp.take, axis=axis - 1, mode="clip"))(*inputs)
            case Resample(axis) as op:
                weights = op.weights.reshape(-1, op.taps, *[1] * (node.ndim - axis - 1))
                return (inputs[0].take(op.indices, axis, mode="clip") * weights).sum(axis + 1)
            case shapes.Reduce("max", axes, keepdims):
                return inputs[0].max(axes, keepdims=keepdims)
            case shapes.Reduce("sum", (1, 2)) if node.batched and inputs[0].ndim == 4:
                return self._picture_sums(inputs[0]).reshape(node.shape)
            case shapes.Reduce("sum", axes, keepdims):
                over_rows = node.inputs[0].batched and not node.batched
                return (self._real(inputs[0]) if over_rows else inputs[0]).sum(
                    axes, keepdims=keepdims
                )
            case pooling.Pool(function, window):
                return windows.pool(inputs[0], function, window)
            case pooling.PoolGradient(function, window):
                return windows.pool_gradient(inputs[0], inputs[1], function, window, self._narrow)
        return self._product(node, *inputs)

    def _picture_sums(self, x: Array) -> Array:
        """With channels last, XLA gives a whole picture to one of a GPU's many cores."""
        count, height, width, channels = x.shape
        most = height * width // _PIXELS_PER_BAND if self.precision != "float32" else 0
        bands = windows.equal_parts(height, most)
        if bands == 1:
            return x.sum((1, 2))
        return windows.stored(x.reshape(count, bands, -1, channels).sum(2)).sum(1)

    def _product(self, node: Value, a: Array, b: Array) -> Array:
        dtype, precision = PRECISIONS[self.precision]
        a, b, shape = a.astype(dtype), b.astype(dtype), self._fixed(node.shape)
        # Tiles mix the batch with other axes, so several devices would have to exchange them.
        tiled = (self.precision, self.devices) == ("float32", 1)
        tiled = tiled and winograd.suits(node, len(self.feed.row_numbers))

        def transposed(linear: Callable[[Array], Array], upstream: Array) -> Array:
            # JAX's own transposes are the forms that XLA hands to cuDNN. Both gradients mask, so
            # that they share one copy of `upstream`.
            result = jax.ShapeDtypeStruct(shape, dtype)
            gradient: Array = jax.linear_transpose(linear, result)(self._real(upstream))[0]
            return gradient

        match node.op:
            case products.MatMul(transpose_a, transpose_b):
                b = b if node.batched or not node.inputs[1].batched else self._real(b)
                a, b = a.mT if transpose_a else a, b.mT if transpose_b else b
                return jnp.matmul(a, b, precision=precision, preferred_element_type=jnp.float32)
            case products.Conv(window) if tiled:
                return winograd.conv(a, b, window)
            case products.ConvInputGradient(window) if tiled:
                return winograd.input_gradient(self._real(a), b, window, shape)
            case products.ConvKernelGradient(window) if tiled:
                return winograd.kernel_gradient(a, self._real(b), window)
            case products.Conv(window, groups):
                return windows.conv(a, b, window, groups, precision)
            case products.ConvInputGradient(window, groups):
                return transposed(lambda x: windows.conv(x, b, window, groups, precision), a)
            case products.ConvKernelGradient(window, groups):
                return transposed(lambda k: windows.conv(a, k, window, groups, precision), b)
        raise NotImplementedError(node.op)

    def _fixed(self, shape: Shape) -> Shape:
        return tuple(len(self.feed.row_numbers) if size == BATCH else size for size in shape)

    def _real(self, x: Array) -> Array:
        """`x` with zeros in the rows that only fill the batch."""
        places = lax.broadcasted_iota(np.int32, x.shape, 0)
        return jnp.where(places < self.feed.count, x, 0)


def _shortcuts(program: Program) -> set[Value]:
    """Pictures that are both convolved and added to others. One rounded copy can serve both."""
    convolved = {x.inputs[0] for x in program.nodes if isinstance(x.op, products.Conv)}
    sums = (x.inputs for x in program.nodes if x.op == _ADD)
    return convolved & {x for a, b in sums if a.shape == b.shape for x in (a, b)}
