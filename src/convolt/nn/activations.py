"""Activation functions. Each is finite, in value and gradient, for any finite input.

Hand-derived slopes are written in terms of the input, which the compiler has at hand.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

from convolt.display.text import lines
from convolt.errors import ArgumentError, choice
from convolt.graph import Value, composite, exp, log, maximum, minimum, where, with_gradient

Function: TypeAlias = Callable[[Value], Value]
ActivationLike: TypeAlias = str | Function | None

ACTIVATIONS: dict[str, Function] = {}

_NOT_RECTIFIERS = ("identity", "sigmoid", "tanh", "hard_sigmoid")
_LOWEST = -80.0  # exp(80) is still a float32.
_LEAK = 0.01


def register_activation(function: Function) -> Function:
    """A decorator that lets layers and model files name the function as their activation."""
    name = function.__name__
    if name in ACTIVATIONS and ACTIVATIONS[name].__module__ == __name__:
        raise ValueError(f"{name!r} is a built-in activation: give yours another name")
    if not name.isidentifier():
        raise ValueError(f"an activation needs a name: write it with def, not as {name}")
    ACTIVATIONS[name] = function
    return function


def is_activation(value: object) -> bool:
    return callable(value) and getattr(value, "__name__", None) in ACTIVATIONS


def checked_activation(what: str, value: object) -> ActivationLike:
    if value is None or (callable(value) and value in ACTIVATIONS.values()):
        return value
    try:
        return choice(what, value, ACTIVATIONS)
    except ArgumentError as error:
        advice = "One of your own must first be defined with @register_activation."
        if str(value) in ("softmax", "linear"):
            advice = "Leave it out: a model gives raw scores, and the loss applies any softmax."
        raise ArgumentError(lines(error, advice)) from None


def activate(activation: ActivationLike, x: Value) -> Value:
    if callable(activation):
        return activation(x)
    return ACTIVATIONS[choice("activation", activation or "identity", ACTIVATIONS)](x)


def is_rectifier(activation: ActivationLike) -> bool:
    """Whether it passes about half of a signal, as ReLU does. Users' own are taken to."""
    return getattr(activation, "__name__", activation or "identity") not in _NOT_RECTIFIERS


def _built_in(slope: Function | None = None) -> Callable[[Function], Function]:
    """Register a function as a composite of its name, with any hand-derived slope."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def activation(x: Value) -> Value:
            y = composite(function.__name__, function(x), x)
            return with_gradient(y, [x], lambda upstream: [upstream * slope(x)]) if slope else y

        return register_activation(activation)

    return decorate


@register_activation
def identity(x: Value) -> Value:
    return x


@_built_in()
def relu(x: Value) -> Value:
    return maximum(x, 0)


@_built_in()
def relu6(x: Value) -> Value:
    return minimum(maximum(x, 0), 6)


@_built_in(lambda x: where(x > 0, 1, _LEAK))
def leaky_relu(x: Value) -> Value:
    return maximum(x, x * _LEAK)


def _logistic(x: Value) -> Value:
    return 1 / (1 + exp(-maximum(x, _LOWEST)))


def _sigmoid_slope(x: Value) -> Value:
    share = _logistic(x)
    return share * (1 - share)


@_built_in(_sigmoid_slope)
def sigmoid(x: Value) -> Value:
    return _logistic(x)


@_built_in(lambda x: 4 * _sigmoid_slope(2 * x))
def tanh(x: Value) -> Value:
    square = x * x  # Near zero the subtraction below loses digits, and the series does not.
    series = x * (1 + square * (square * (2 / 15) - 1 / 3))
    return where(square < 0.01, series, 2 * _logistic(2 * x) - 1)


@_built_in(lambda x: exp(minimum(x, 0)))
def elu(x: Value) -> Value:
    return where(x > 0, x, exp(minimum(x, 0)) - 1)


@_built_in(_logistic)
def softplus(x: Value) -> Value:
    return maximum(x, 0) + log(1 + exp(-abs(x)))


def _normal_tail(x: Value) -> tuple[Value, Value, Value]:
    """The distance from zero, the normal density there, and the probability beyond it.

    Formula 26.2.17 of Abramowitz and Stegun, which is off by less than 1e-7.
    """
    # The slope of `abs` at 0 is 0, which would lose the second derivative there.
    distance = minimum(with_gradient(abs(x), [x], lambda g: [where(x > 0, g, -g)]), 12)
    density = exp(distance * distance * -0.5) * (1 / math.sqrt(2 * math.pi))
    t = 1 / (1 + 0.2316419 * distance)
    polynomial = t * 1.330274429
    for coefficient in (-1.821255978, 1.781477937, -0.356563782, 0.319381530):
        polynomial = (polynomial + coefficient) * t
    return distance, density, density * polynomial


def _gelu_slope(x: Value) -> Value:
    distance, density, tail = _normal_tail(x)
    left = tail - distance * density
    return where(x > 0, 1 - left, left)


@_built_in(_gelu_slope)
def gelu(x: Value) -> Value:
    distance, _, tail = _normal_tail(x)
    return maximum(x, 0) - distance * tail


def _silu_slope(x: Value) -> Value:
    share = _logistic(x)
    return share * (1 + maximum(x, _LOWEST) * (1 - share))


@_built_in(_silu_slope)
def silu(x: Value) -> Value:
    bounded = maximum(x, _LOWEST)
    return bounded / (1 + exp(-bounded))


def _ramp(x: Value) -> Value:
    return minimum(maximum(x * (1 / 6) + 0.5, 0), 1)


@_built_in(lambda x: where(abs(x) < 3, 1 / 6, 0))
def hard_sigmoid(x: Value) -> Value:
    return _ramp(x)


@_built_in(lambda x: where(abs(x) < 3, x * (1 / 3) + 0.5, x > 0))
def hard_swish(x: Value) -> Value:
    return x * _ramp(x)
