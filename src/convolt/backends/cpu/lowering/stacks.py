"""Products of stacks of matrices, as in attention. The stack's axes are a contraction's planes.

Operands are read where they lie, so splitting a value into heads copies nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from convolt.backends.cpu import cost
from convolt.backends.cpu.ir.contraction import Axis, Contraction
from convolt.backends.cpu.ir.sizes import ceil_div, offset_of, strides_of, unravel
from convolt.backends.cpu.kernels.base import floats
from convolt.backends.cpu.kernels.moves import Pack, PackStack
from convolt.backends.cpu.kernels.product import Product
from convolt.backends.cpu.target import Target
from convolt.graph import Shape, Value
from convolt.graph.products import MatMul, swapped
from convolt.graph.shapes import Broadcast, Reshape, Slice, Transpose


class _Strided(NamedTuple):
    """Where a value's elements lie within another value, which is dense."""

    source: Value
    offset: int
    strides: Shape


def stack_product(
    op: MatMul, inputs: Sequence[Value], order: Sequence[int], batch: int, target: Target
) -> Value:
    """The product, with its axes in this order. The last axis must stay last."""
    left = swapped(inputs[0]) if op.transpose_a else inputs[0]
    right = swapped(inputs[1]) if op.transpose_b else inputs[1]
    (*stack, rows, depth), columns = left.shape, right.shape[-1]
    shape = tuple((*stack, rows, columns)[axis] for axis in order)
    c = [strides_of(shape)[order.index(axis)] for axis in range(len(order))]
    a, b = _strided(left), _strided(right)
    if 1 not in b.strides[-2:]:
        b = _Strided(right, 0, strides_of(right.shape))

    def describe(b: _Strided) -> Contraction:
        return Contraction(
            (Axis.of(rows, a=a.strides[-2], c=c[-2]),),
            (Axis.of(depth, a.strides[-1], b.strides[-2]),),
            columns,
            planes=tuple(map(Axis.of, stack, a.strides, b.strides, c)),
            offsets=(a.offset, b.offset, 0),
        )

    product = describe(b)
    if b.strides[-1] != 1:
        width = cost.blocks.panel_width(product, batch, target)
        layout = 1, ceil_div(columns, width), 1, depth, width
        pack = Pack(floats(layout), layout, columns, b.offset, (0, 0, 1, b.strides[-1]))
        packed = PackStack(floats((*stack, *layout)), b.strides[:-2], pack)(b.source)
        b = _Strided(packed, 0, (*strides_of(packed.shape)[: len(stack)], width, 1))
        product = replace(describe(b), panel=(width, depth * width))
    return Product(floats(shape), "matmul", (product,))(a.source, b.source)


def _strided(x: Value) -> _Strided:
    if isinstance(x.op, Transpose | Slice | Broadcast | Reshape):
        (source, offset, strides), old = _strided(x.inputs[0]), x.inputs[0].shape
        match x.op:
            case Transpose(axes):
                return _Strided(source, offset, tuple(strides[axis] for axis in axes))
            case Slice(axis, start):
                return _Strided(source, offset + start * strides[axis], strides)
            case Broadcast():
                kept = (stride * (size != 1) for size, stride in zip(old, strides, strict=True))
                return _Strided(source, offset, (*[0] * (x.ndim - len(old)), *kept))
            case Reshape() if set(strides_of(old)) <= set(strides_of(x.shape)):  # It only splits.
                moves = (offset_of(unravel(flat, old), strides) for flat in strides_of(x.shape))
                return _Strided(source, offset, tuple(moves))
    return _Strided(x, 0, strides_of(x.shape))
