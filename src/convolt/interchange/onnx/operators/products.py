"""Matrix products. One with a constant matrix is a dense layer."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from convolt import nn
from convolt.graph import Array
from convolt.interchange.onnx.operators.pointwise import add, multiply
from convolt.interchange.onnx.steps import Step
from convolt.interchange.onnx.tensors import Operand, Tensor, aligned
from convolt.nn.arithmetic import MatrixProduct


def weights_of(**operands: Operand | None) -> dict[str, Array]:
    """Those that are given, which must be constants."""
    for name, operand in operands.items():
        if isinstance(operand, Tensor):
            raise ValueError(f"its {name} depends on the input")
    return {name: x for name, x in operands.items() if isinstance(x, np.ndarray)}


def matmul(a: Operand, b: Operand) -> Tensor:
    if isinstance(a, Tensor) and not isinstance(b, Tensor) and b.ndim == 2:
        return _dense(a, b)
    if min(a.ndim, b.ndim) < 2:
        raise ValueError("it multiplies vectors, and not matrices")
    left, right = aligned([a, b])
    matrix = [left.axis(-2), left.axis(-1)]
    stack = [axis for axis in range(matrix[0]) if max(left.sizes[axis], right.sizes[axis]) > 1]
    layout = stack + matrix
    return left.given(Step(MatrixProduct(), left.stored(layout), right.stored(layout)), layout)


def gemm(
    a: Any, b: Any, c: Any = None, *, alpha: float = 1, beta: float = 1, **flags: int
) -> Tensor:
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        raise ValueError("only its addend depends on the input")
    a, b = (
        (x.transposed([1, 0]) if isinstance(x, Tensor) else x.T) if flags.get(flag) else x
        for x, flag in ((a, "transA"), (b, "transB"))
    )
    product = multiply(matmul(a, b), alpha)
    if c is None:
        return product
    return add(product, multiply(c, beta) if isinstance(c, Tensor) else c * beta)


def _dense(x: Tensor, kernel: Array) -> Tensor:
    last, (inputs, units) = x.axis(-1), kernel.shape
    if x.sizes[last] != inputs:
        raise ValueError(f"cannot multiply {x.shape} and {kernel.shape}")
    if math.prod(x.sizes) > inputs:
        layout = x.layout_ending(last)
        layer = nn.Dense(units, bias=False, flatten=False)
        return x.given(Step(layer, x.stored(layout), kernel=kernel), layout)
    if not x.lies_in(
        [last]
    ):  # Pictures were flattened channels first: reorder the weights instead.
        kernel = kernel[x.places().argsort()]
    return x.given(Step(nn.Dense(units, bias=False), x.step, kernel=kernel), [last])
