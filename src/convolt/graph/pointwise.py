"""Arithmetic on each element, with NumPy's broadcasting.

Comparisons give 1.0 or 0.0. Integers wrap around, and shift as if unsigned.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest
from typing import TypeAlias

from convolt.graph import leaves, shapes
from convolt.graph.value import BATCH, DType, GraphError, Op, Operand, Shape, Value, format_shape

_Rule: TypeAlias = Callable[..., Value] | None
_FLOAT, _INTEGER = ("float32",), ("int32",)

# Each function's operand types, then one gradient rule for each operand.
# A rule takes the upstream gradient, the result and the operands.
_FUNCTIONS: dict[str, tuple[tuple[str, ...], tuple[_Rule, ...]]] = {
    "add": (_FLOAT + _INTEGER, (lambda g, y, a, b: g, lambda g, y, a, b: g)),
    "subtract": (_FLOAT + _INTEGER, (lambda g, y, a, b: g, lambda g, y, a, b: -g)),
    "multiply": (_FLOAT + _INTEGER, (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)),
    "divide": (_FLOAT, (lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b)),
    "maximum": (
        _FLOAT,
        (lambda g, y, a, b: where(y > b, g, 0), lambda g, y, a, b: where(y > b, 0, g)),
    ),
    "minimum": (
        _FLOAT,
        (lambda g, y, a, b: where(y < b, g, 0), lambda g, y, a, b: where(y < b, 0, g)),
    ),
    "negate": (_FLOAT, (lambda g, y, a: -g,)),
    "abs": (_FLOAT, (lambda g, y, a: g * ((a > 0) - (a < 0)),)),
    "exp": (_FLOAT, (lambda g, y, a: g * y,)),
    "log": (_FLOAT, (lambda g, y, a: g / a,)),
    "sqrt": (_FLOAT, (lambda g, y, a: g * 0.5 / y,)),
    "floor": (_FLOAT, (None,)),
    "less": (_FLOAT + _INTEGER, (None, None)),
    "less_equal": (_FLOAT + _INTEGER, (None, None)),
    "equal": (_FLOAT + _INTEGER, (None, None)),
    "where": (
        _FLOAT,
        (None, lambda g, y, c, a, b: where(c, g, 0), lambda g, y, c, a, b: where(c, 0, g)),
    ),
    "xor": (_INTEGER, (None, None)),
    "shift_right": (_INTEGER, (None, None)),
}
COMPARISONS = ("less", "less_equal", "equal")


@dataclass(frozen=True)
class Pointwise(Op):
    function: str

    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        dtype = inputs[0].dtype
        allowed = _FUNCTIONS[self.function][0]
        if dtype not in allowed or any(value.dtype != dtype for value in inputs):
            raise GraphError(
                f"{self.function} takes operands that are all {' or all '.join(allowed)}, "
                f"not {' and '.join(value.dtype for value in inputs)}: use cast()"
            )
        shape = broadcast_shapes(self.function, *(value.shape for value in inputs))
        return shape, "float32" if self.function in COMPARISONS else dtype

    def gradient(self, result: Value, upstream: Value, index: int) -> Value | None:
        rule = _FUNCTIONS[self.function][1][index]
        if rule is None:
            return None
        return shapes.sum_to(rule(upstream, result, *result.inputs), result.inputs[index].shape)


@dataclass(frozen=True)
class Cast(Op):
    """To float32, or to int32 by dropping the fraction."""

    dtype: DType

    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        if self.dtype not in _FLOAT + _INTEGER:
            raise GraphError(f"cast gives float32 or int32, not {self.dtype!r}")
        return inputs[0].shape, self.dtype


@lru_cache(maxsize=1024)
def broadcast_shapes(function: str, *operands: Shape) -> Shape:
    axes = [set(sizes) - {1} for sizes in zip_longest(*(s[::-1] for s in operands), fillvalue=1)]
    shape = tuple(min(sizes, default=1) for sizes in reversed(axes))
    if any(len(sizes) > 1 for sizes in axes) or BATCH in shape[1:]:
        raise GraphError(f"cannot {function} shapes {' and '.join(map(format_shape, operands))}")
    return shape


def apply(function: str, *operands: Operand) -> Value:
    """Apply a pointwise function. Plain numbers take the type of the values beside them."""
    dtype: DType = next((x.dtype for x in operands if isinstance(x, Value)), "float32")
    if dtype != "float32" and any(isinstance(x, float) and x % 1 for x in operands):
        raise GraphError(f"cannot {function} {dtype} values and a fraction: use cast()")
    values = (x if isinstance(x, Value) else leaves.constant(x, dtype) for x in operands)
    return Pointwise(function)(*values)


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else Cast(dtype)(x)


def maximum(a: Operand, b: Operand) -> Value:
    """The larger operand. A NaN in `a` is kept; at a tie the gradient goes to `b`."""
    return apply("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    """The smaller operand. A NaN in `a` is kept; at a tie the gradient goes to `b`."""
    return apply("minimum", a, b)


def exp(x: Value) -> Value:
    return apply("exp", x)


def log(x: Value) -> Value:
    return apply("log", x)


def sqrt(x: Value) -> Value:
    return apply("sqrt", x)


def floor(x: Value) -> Value:
    return apply("floor", x)


def equal(a: Operand, b: Operand) -> Value:
    return apply("equal", a, b)


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """`if_true` where the condition is not zero, else `if_false`."""
    return apply("where", condition, if_true, if_false)


def power(x: Value, exponent: float) -> Value:
    """Small whole powers take any base; the others need one that is not negative."""
    if exponent not in range(-16, 17):
        return exp(log(x) * exponent)
    if exponent <= 0:
        return 1 / power(x, -exponent) if exponent else x * 0 + 1
    return x if exponent == 1 else x * power(x, exponent - 1)
