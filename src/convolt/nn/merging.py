"""Layers that join several values into one: `Add()([a, b])`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import reduce

from convolt import graph
from convolt.graph import BATCH, Value
from convolt.nn.activations import ActivationLike, activate, checked_activation
from convolt.nn.tracing import Merge, Scope


@dataclass(frozen=True)
class Add(Merge):
    """The sum of its inputs. A row of channels is added to every pixel of a picture."""

    _: KW_ONLY
    activation: ActivationLike = None

    def __post_init__(self) -> None:
        self.check(activation=checked_activation)

    def merge(self, values: Sequence[Value], scope: Scope) -> Value:
        return activate(self.activation, reduce(operator.add, _lined_up(values)))


@dataclass(frozen=True)
class Multiply(Merge):
    """The product of its inputs. A row of channels scales every pixel of a picture."""

    def merge(self, values: Sequence[Value], scope: Scope) -> Value:
        return reduce(operator.mul, _lined_up(values))


@dataclass(frozen=True)
class Concatenate(Merge):
    """The channels of its inputs, side by side."""

    def merge(self, values: Sequence[Value], scope: Scope) -> Value:
        return graph.concat(values)


def _lined_up(values: Sequence[Value]) -> list[Value]:
    """With equally many axes, so that broadcasting pairs the batches and the channels."""
    axes = max(x.ndim for x in values)
    return [graph.reshape(x, (BATCH, *[1] * (axes - x.ndim), *x.shape[1:])) for x in values]
