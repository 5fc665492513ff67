"""Plain arithmetic as layers. Imported networks use them for what no larger layer stands for."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from convolt import graph
from convolt.errors import choice, flag, number, whole
from convolt.graph import BATCH, GraphError, Shape, Value, where
from convolt.nn.activations import _normal_tail
from convolt.nn.losses import log_softmax, softmax
from convolt.nn.registry import each, instance
from convolt.nn.tracing import Layer, Merge, Scope


def _erf(x: Value) -> Value:
    *_, tail = _normal_tail(x * math.sqrt(2))
    # Near zero the subtraction loses digits, and the series does not.
    series = x * (1 - x * x * (1 / 3)) * (2 / math.sqrt(math.pi))
    return where(abs(x) < 0.02, series, where(x > 0, 1 - 2 * tail, 2 * tail - 1))


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "abs": abs,
    "erf": _erf,
    "exp": graph.exp,
    "floor": graph.floor,
    "log": graph.log,
    "sqrt": graph.sqrt,
    "reciprocal": lambda x: 1 / x,
    "subtract": operator.sub,
    "divide": operator.truediv,
    "power": operator.pow,
    "maximum": graph.maximum,
    "minimum": graph.minimum,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": graph.equal,
    "where": where,
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "elu": lambda x, depth: where(x > 0, x, (graph.exp(graph.minimum(x, 0)) - 1) * depth),
}
_REDUCTIONS = {"mean": graph.reduce_mean, "sum": graph.reduce_sum, "max": graph.reduce_max}


@dataclass(frozen=True)
class Elementwise(Merge):
    """A function of each element of its inputs, and then of any fixed `numbers`."""

    function: str
    _: KW_ONLY
    numbers: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        self.check(function=partial(choice, options=_FUNCTIONS), numbers=each(instance(float)))

    def forward(self, x: Value, scope: Scope) -> Value:
        return self.merge([x], scope)

    def merge(self, values: Sequence[Value], scope: Scope) -> Value:
        return _FUNCTIONS[self.function](*values, *self.numbers)


@dataclass(frozen=True)
class Affine(Layer):
    """`x * scale + offset`. Each is a number, or the shape of a weight that learns unless fixed."""

    _: KW_ONLY
    scale: float | Shape = 1.0
    offset: float | Shape = 0.0
    fixed: bool = False

    def __post_init__(self) -> None:
        self.check(scale=_number_or_shape, offset=_number_or_shape, fixed=flag)

    def forward(self, x: Value, scope: Scope) -> Value:
        declare = scope.statistic if self.fixed else scope.weight
        if isinstance(self.scale, tuple):
            x = x * declare("scale", self.scale, 1.0)
        elif self.scale != 1:
            x = x * self.scale
        if isinstance(self.offset, tuple):
            return x + declare("offset", self.offset)
        return x + self.offset if self.offset else x


@dataclass(frozen=True)
class Parameter(Layer):
    """Gives every sample the same weight, such as a class token. Its input is not read."""

    shape: Shape
    _: KW_ONLY
    fixed: bool = False

    def __post_init__(self) -> None:
        self.check(shape=each(whole), fixed=flag)

    def forward(self, x: Value, scope: Scope) -> Value:
        declare = scope.statistic if self.fixed else scope.weight
        return graph.broadcast(declare("value", self.shape), (BATCH, *self.shape))


@dataclass(frozen=True)
class Reduction(Layer):
    """The "mean", "sum" or "max" along some axes, which stay with a length of 1. The batch is 0."""

    function: str
    axes: tuple[int, ...]

    def __post_init__(self) -> None:
        self.check(function=partial(choice, options=_REDUCTIONS), axes=each(whole))

    def forward(self, x: Value, scope: Scope) -> Value:
        return _REDUCTIONS[self.function](x, self.axes, keepdims=True)


@dataclass(frozen=True)
class Softmax(Layer):
    """Along the last axis, inside a network. At its end, the loss applies the softmax."""

    _: KW_ONLY
    log: bool = False

    def __post_init__(self) -> None:
        self.check(log=flag)

    def forward(self, x: Value, scope: Scope) -> Value:
        return log_softmax(x) if self.log else softmax(x)


@dataclass(frozen=True)
class MatrixProduct(Merge):
    """The product of its two inputs, along their last two axes."""

    def merge(self, values: Sequence[Value], scope: Scope) -> Value:
        if len(values) != 2 or min(x.ndim for x in values) < 3:
            raise GraphError("it takes two inputs, with matrices for each sample")
        return graph.matmul(*values)


def _number_or_shape(what: str, value: Any) -> object:
    return each(whole)(what, value) if isinstance(value, tuple) else number(what, value)
