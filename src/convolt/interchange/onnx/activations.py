"""Finds the runs of pointwise arithmetic for which ONNX has an operator.

Runtimes fuse `Relu` or `HardSigmoid` into a convolution, but not the arithmetic that the graph
spells them in. A run is known by its values, so it does not matter how or by whom it was written.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import TypeAlias

import numpy as np

from convolt.graph import Array, Value
from convolt.graph.leaves import Constant
from convolt.graph.pointwise import Pointwise
from convolt.interchange.onnx.builder import Builder, Tensor

Activation: TypeAlias = Callable[[Builder, Tensor], Tensor]

_LONGEST_RUN = 64
_MAGNITUDES = np.concatenate([np.geomspace(1e-4, 1e8, 200), np.arange(1, 1024) / 64])
PROBES = np.concatenate([[0], _MAGNITUDES, -_MAGNITUDES]).astype(np.float32)
# Rounding is allowed for, but not an epsilon that was added to keep a result away from zero.
_TOLERANCE = np.where((PROBES == 0) | (abs(PROBES) > 100), 1e-20, 1e-6)


def _number(value: float) -> Array:
    return np.array(value, np.float32)


def _hard_sigmoid(onnx: Builder, x: Tensor) -> Tensor:
    return onnx.add("HardSigmoid", x, alpha=1 / 6, beta=0.5)


def _gelu(onnx: Builder, x: Tensor) -> Tensor:
    twice_share = onnx.add("Add", onnx.add("Erf", onnx.add("Div", x, _number(2**0.5))), _number(1))
    return onnx.add("Mul", onnx.add("Mul", x, twice_share), _number(0.5))


_ACTIVATIONS: tuple[Activation, ...] = (
    lambda onnx, x: onnx.add("Relu", x),
    lambda onnx, x: onnx.add("Clip", x, _number(0), _number(6)),
    lambda onnx, x: onnx.add("LeakyRelu", x, alpha=0.01),
    lambda onnx, x: onnx.add("Elu", x),
    lambda onnx, x: onnx.add("Tanh", x),
    lambda onnx, x: onnx.add("Sigmoid", x),
    lambda onnx, x: onnx.add("Mul", x, onnx.add("Sigmoid", x)),
    # OpenCV takes any Mul(a, HardSigmoid(b)) for hard-swish, unless a node stands between them.
    lambda onnx, x: onnx.add("Identity", _hard_sigmoid(onnx, x)),
    lambda onnx, x: onnx.add("Mul", x, _hard_sigmoid(onnx, x)),
    _gelu,
)


def runs_ending_at(end: Value) -> Iterator[list[Value]]:
    """Each run in which `end` is a function of one number: its source, then its nodes in order."""
    run: list[Value] = []
    sources = {end}
    while sources and len(run) < _LONGEST_RUN:
        latest = max(sources, key=lambda x: x.serial)
        if not isinstance(latest.op, Pointwise) or latest.dtype != "float32":
            return
        numbers = [x for x in latest.inputs if isinstance(x.op, Constant) and not x.shape]
        sources = (sources - {latest}) | set(latest.inputs).difference(numbers)
        run.insert(0, latest)
        if len(sources) == 1 and all(x.dtype == "float32" for x in sources):
            yield [*sources, *run]


def with_values(values: Tensor) -> Activation | None:
    """The activation that gives these values for `PROBES`, if there is one."""
    for activation in _ACTIVATIONS:
        expected = _probed(activation)
        if (abs(np.asarray(values) - expected) <= _TOLERANCE + 2e-6 * abs(expected)).all():
            return activation
    return None


@cache
def _probed(activation: Activation) -> Array:
    return np.asarray(activation(Builder(), PROBES))
