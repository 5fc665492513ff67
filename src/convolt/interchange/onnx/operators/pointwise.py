"""Operators on each element. Activations that a file spells out become Convolt's own again."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np
import onnx

from convolt import nn
from convolt.graph import Array
from convolt.interchange.onnx.steps import Step, affine, is_close, numbers_of
from convolt.interchange.onnx.tensors import Operand, Tensor, aligned, laid_out
from convolt.nn.arithmetic import Elementwise, Reduction, Softmax

_GATES = {nn.Activation("sigmoid"): "silu", nn.Activation("hard_sigmoid"): "hard_swish"}
_LARGEST = np.finfo(np.float32).max


def activation(name: str, x: Tensor) -> Tensor:
    return x.viewing(Step(nn.Activation(name), x.step))


def function(name: str, *operands: Operand) -> Tensor:
    first, last = operands[0], operands[-1]
    if len(operands) == 2 and isinstance(first, Tensor) and _is_number(last, first):
        layer = Elementwise(name, numbers=(number(last),))
        return first.viewing(Step(layer, first.step))
    return _merged(Elementwise(name), *operands)


def folded(name: str, *operands: Operand) -> Tensor:
    """A function of any number of operands, whose order does not matter."""
    first, *others = sorted(operands, key=lambda x: not isinstance(x, Tensor))
    assert isinstance(first, Tensor)
    return reduce(add if name == "add" else lambda a, b: function(name, a, b), others, first)


def number(x: Any) -> float:
    if isinstance(x, Tensor) or np.size(x) != 1:
        raise ValueError("a setting must be a single, constant number")
    return float(np.ravel(x)[0])


def scaled(x: Tensor, scale: Any = 1.0, offset: Any = 0.0, *, fixed: bool = False) -> Tensor:
    """`x * scale + offset`, for constants."""
    x = x.widened(max(np.ndim(scale), np.ndim(offset)))
    terms = [x.per_sample(np.asarray(term, np.result_type(term, "f4"))) for term in (scale, offset)]
    if all(term.size == 1 for term in terms):
        return x.viewing(affine(x.step, *terms))
    sizes = np.broadcast_shapes(x.sizes, *(term.shape for term in terms))
    layout = x.layout_with(axis for axis, size in enumerate(sizes) if size > 1)
    step = affine(x.stored(layout), *(laid_out(term, layout) for term in terms), fixed=fixed)
    return x.given(step, layout)


def add(a: Any, b: Any) -> Tensor:
    if not isinstance(a, Tensor):
        return scaled(b, offset=a)
    return _merged(nn.Add(), a, b) if isinstance(b, Tensor) else scaled(a, offset=b)


def subtract(a: Any, b: Any) -> Tensor:
    if not isinstance(a, Tensor):
        return scaled(b, -1.0, a)
    return function("subtract", a, b) if isinstance(b, Tensor) else scaled(a, offset=-b)


def multiply(a: Any, b: Any) -> Tensor:
    if not isinstance(a, Tensor):
        return scaled(b, a)
    if not isinstance(b, Tensor):
        return scaled(a, b)
    if _lie_alike(a, b) and (step := _gated(a.step, b.step) or _gated(b.step, a.step)):
        return a.viewing(step)
    if b.step.layer == Elementwise("reciprocal"):
        return divide(a, b.viewing(b.step.sources[0]))
    return _merged(nn.Multiply(), a, b)


def divide(a: Any, b: Any) -> Tensor:
    if not isinstance(a, Tensor):
        return scaled(function("reciprocal", b), a)
    if not isinstance(b, Tensor):
        return scaled(a, 1 / b.astype(float))
    quotient = function("divide", a, b)
    whole = _layer_norm(*quotient.step.sources) or _softmax(*quotient.step.sources)
    return quotient.viewing(whole) if whole else quotient


def power(x: Tensor, exponent: Array) -> Tensor:
    if (value := number(exponent)) == 2:
        return multiply(x, x)
    if abs(value) > 16:
        raise ValueError("exponents must be from -16 to 16")
    return function("power", x, exponent)


def clip(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    low = -math.inf if low is None else number(low)
    high = math.inf if high is None else number(high)
    source, scale, offset = numbers_of(x.step)
    if (
        low == 0
        and is_close(scale * 6, high)
        and is_close(offset * 2, high)
        and 0 < high < _LARGEST
    ):
        return scaled(activation("hard_sigmoid", x.viewing(source)), high)
    if (low, high) == (0, 6):
        return activation("relu6", x)
    if low > -_LARGEST:
        x = function("maximum", x, np.array(low)) if low else activation("relu", x)
    return function("minimum", x, np.array(high)) if high < _LARGEST else x


def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return clip(scaled(x, alpha, beta), 0, 1)


def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    usual = is_close(alpha, 0.01)
    return activation("leaky_relu", x) if usual else function("leaky_relu", x, np.array(alpha))


def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activation("elu", x) if alpha == 1 else function("elu", x, np.array(alpha))


def selu(x: Tensor, *, alpha: float = 1.67326324, gamma: float = 1.05070099) -> Tensor:
    return scaled(elu(x, alpha=alpha), gamma)


def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return scaled(elu(scaled(x, 1 / alpha)), alpha)


def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return multiply(x, activation("sigmoid", scaled(x, alpha)))


def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate == "none":
        return activation("gelu", x)
    root = math.sqrt(8 / math.pi)  # (1 + tanh(z)) / 2 is the sigmoid of 2z.
    return multiply(
        x, activation("sigmoid", multiply(x, scaled(multiply(x, x), 0.044715 * root, root)))
    )


def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if to != onnx.TensorProto.FLOAT:
        raise ValueError(f"it casts to {onnx.TensorProto.DataType.Name(to)}, and not to FLOAT")
    return x


def dropout(x: Tensor, ratio: Any = None, training: Any = None, **_: Any) -> Tensor:
    if training is not None and number(training):
        raise ValueError("it is in training mode")
    return x


def _is_number(x: Operand, beside: Tensor) -> bool:
    return not isinstance(x, Tensor) and x.size == 1 and x.ndim <= beside.ndim


def _lie_alike(a: Tensor, b: Tensor) -> bool:
    return (a.axes, a.step.shape, a.shape) == (b.axes, b.step.shape, b.shape)


def _merged(layer: nn.Layer, *operands: Operand) -> Tensor:
    """A layer on broadcast operands, in the layout of the largest."""
    tensors = aligned(operands)
    leader = max(tensors, key=lambda x: (math.prod(x.sizes), x.lies_in(x.layout)))
    if all(_lie_alike(leader, x) for x in tensors):
        return leader.viewing(Step(layer, *(x.step for x in tensors)))
    sizes = np.broadcast_shapes(*(x.sizes for x in tensors))
    layout = leader.layout_with(axis for axis, size in enumerate(sizes) if size > 1)
    return leader.given(Step(layer, *(x.stored(layout) for x in tensors)), layout)


def _gated(x: Step, gate: Step) -> Step | None:
    """`x * gate` as one activation, if the gate is that of SiLU, hard swish or GELU."""
    (x, factor, shift), (gate, scale, offset) = numbers_of(x), numbers_of(gate)
    if shift or len(gate.sources) != 1:
        return None
    source, slope, intercept = numbers_of(gate.sources[0])
    if source is not x or intercept:
        return None
    if gate.layer in _GATES and slope == 1 and not offset:
        return affine(Step(nn.Activation(_GATES[gate.layer]), x), factor * scale)
    if gate.layer == Elementwise("erf") and is_close(slope, 0.5**0.5) and is_close(scale, offset):
        return affine(Step(nn.Activation("gelu"), x), 2 * factor * scale)
    return None


def _layer_norm(centred: Step, deviation: Step) -> Step | None:
    """`centred / deviation` as one layer, if it standardises the last axis."""
    mean = Reduction("mean", (len(centred.sizes),))
    if (centred.layer, deviation.layer) != (Elementwise("subtract"), Elementwise("sqrt")):
        return None
    (x, centre), (variance, scale, eps) = centred.sources, numbers_of(deviation.sources[0])
    if (centre.layer, centre.sources, variance.layer, scale) != (mean, [x], mean, 1) or eps <= 0:
        return None
    square, ones = variance.sources[0], np.ones(x.shape[-1])
    if (square.layer, square.sources) != (nn.Multiply(), [centred, centred]):
        return None
    return Step(nn.LayerNorm(eps=eps), x, scale=ones, offset=0 * ones)


def _softmax(powers: Step, total: Step) -> Step | None:
    """`powers / total` as one layer, if it is a softmax along the last axis."""
    spelling = Elementwise("exp"), Reduction("sum", (len(powers.sizes),)), [powers]
    if (powers.layer, total.layer, total.sources) != spelling:
        return None
    return Step(Softmax(), *powers.sources)
