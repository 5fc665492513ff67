"""The pointwise primitives on vectors, with `exp` and `log`, which LLVM lacks for them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from convolt.backends.cpu.codegen.registers import Register

# Where products are rounded before they are added, the first part's few bits keep its own exact.
_LN2_PARTS = 0.693359375, math.log(2) - 0.693359375
# exp(r) for |r| ≤ ln(2) / 2, fitted for the least relative error, which is 1e-7.
_EXP = 0.00829030621, 0.0418979761, 0.166676366, 0.499991492, 0.999999707, 1
# Adding this rounds a float to an integer, which lands in its low bits with the exponent's bias.
_ROUNDER = 1.5 * 2**23 + 126


def _polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    """Horner's rule, highest power first."""
    result = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        result = result.multiply_add(x, coefficient)
    return result


def _exp(x: Register) -> Register:
    """exp(x) = 2^(n-1) · 2 exp(r), with |r| ≤ ln(2) / 2. The clamps give 0 and infinity."""
    x = x.at_least(-87.5).at_most(88.9)
    rounded = x.multiply_add(1 / math.log(2), _ROUNDER)
    n, r = rounded - _ROUNDER, x
    for part in (math.log(2),) if "fma" in x.emitter.target.features else _LN2_PARTS:
        r = n.multiply_add(-part, r)
    half_scale = (rounded.convert("bitcast", "i32") << 23).convert("bitcast", "float")
    return _polynomial(r, [2 * coefficient for coefficient in _EXP]) * half_scale


def _log(x: Register) -> Register:
    """log(x) = n ln 2 + 2 atanh((m - 1) / (m + 1)), with x = 2^n · m and m near 1."""
    root_half = 0x3F3504F3
    shifted = x.convert("bitcast", "i32") + (0x3F800000 - root_half)
    n = ((shifted >> 23) - 127).convert("sitofp", "float")
    m = ((shifted & 0x7FFFFF) + root_half).convert("bitcast", "float")
    s = (m - 1) / (m + 1)
    result = n.multiply_add(math.log(2), s * _polynomial(s * s, [2 / k for k in (9, 7, 5, 3, 1)]))
    result = (x < math.inf).choose(result, x)
    return (x > 0).choose(result, x.equals(0).choose(x.like(-math.inf), math.nan))


def _floor(x: Register) -> Register:
    # LLVM's own floor becomes a library call on processors without a rounding instruction.
    truncated = to_integer(x).convert("sitofp", "float")
    floored = (truncated > x).choose(truncated - 1, truncated)
    return (x.intrinsic("fabs") < 2**23).choose(floored, x)


def to_integer(x: Register) -> Register:
    """Drop the fraction. NaN and numbers out of range give some integer, never poison."""
    integer = x.convert("fptosi", "i32")
    return x.emitter.define(f"freeze {integer}", "i32", x.lanes)


def to_float(x: Register) -> Register:
    if x.element == "i1":
        return x.choose(x.emitter.constant(1, "float", x.lanes), 0)
    return x.convert("sitofp", "float")


def _where(condition: Register, if_true: Register, if_false: Register) -> Register:
    mask = condition if condition.element == "i1" else ~condition.equals(0)
    return mask.choose(if_true, if_false)


_FUNCTIONS: dict[str, Callable[..., Register]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": Register.at_least,
    "minimum": Register.at_most,
    "negate": operator.neg,
    "abs": lambda x: x.intrinsic("fabs"),
    "exp": _exp,
    "log": _log,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": _floor,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Register.equals,
    "where": _where,
    "xor": operator.xor,
    "shift_right": lambda x, bits: x >> (bits & 31),
    "float32": to_float,
    "int32": lambda x: to_integer(x) if x.element == "float" else x,
}


def as_number(x: Register) -> Register:
    """Comparisons stay masks until something needs their 1.0 or 0.0."""
    return to_float(x) if x.element == "i1" else x


def evaluate(function: str, operands: Sequence[Register]) -> Register:
    """Apply a pointwise primitive, or a cast named by its type."""
    masks = 1 if function == "where" else 0
    return _FUNCTIONS[function](*operands[:masks], *map(as_number, operands[masks:]))
