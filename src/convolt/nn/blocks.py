"""Layers that hold other layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from convolt import graph
from convolt.errors import invalid, positive, whole
from convolt.graph import BATCH, GraphError, Value, format_shape
from convolt.nn.activations import ActivationLike, activate, checked_activation
from convolt.nn.layers import Dense
from convolt.nn.registry import optional
from convolt.nn.tracing import Layer, Scope, checked_layers


@dataclass(frozen=True)
class Block(Layer):
    """Layers in a row, under one name."""

    layers: Sequence[Layer]

    def __post_init__(self) -> None:
        self.check(layers=checked_layers)

    def forward(self, x: Value, scope: Scope) -> Value:
        return scope.run(self.layers, x)


@dataclass(frozen=True)
class Residual(Layer):
    """The sum of the body's output and the shortcut's, which by default is the input."""

    body: Sequence[Layer]
    shortcut: Sequence[Layer] | None = None
    _: KW_ONLY
    activation: ActivationLike = None

    def __post_init__(self) -> None:
        self.check(body=checked_layers, shortcut=optional(checked_layers))
        self.check(activation=checked_activation)

    def forward(self, x: Value, scope: Scope) -> Value:
        body, shortcut = scope.run(self.body, x), scope.run(self.shortcut or (), x)
        if body.shape != shortcut.shape:
            raise GraphError(
                f"the body gives {format_shape(body.shape)} and the shortcut "
                f"{format_shape(shortcut.shape)}: match them with a shortcut such as a 1×1 Conv"
            )
        return activate(self.activation, body + shortcut)


@dataclass(frozen=True, init=False)
class Concat(Layer):
    """Joins the channels of its branches. An empty branch passes the input on."""

    branches: Sequence[Sequence[Layer]]

    def __init__(self, *branches: Sequence[Layer], name: str | None = None) -> None:
        if not branches:
            raise invalid(
                "Concat: branches", branches, "lists of layers (to join values, use Concatenate)"
            )
        checked = tuple(checked_layers("Concat: branches", branch) for branch in branches)
        object.__setattr__(self, "branches", checked)
        object.__setattr__(self, "name", name)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        others = dict(settings)
        return cls(*others.pop("branches", ()), **others)

    def forward(self, x: Value, scope: Scope) -> Value:
        return graph.concat([scope.run(branch, x) for branch in self.branches])


@dataclass(frozen=True)
class SqueezeExcite(Layer):
    """Scales each channel by a gate, which two dense layers work out from the channels' means.

    The first has `units` outputs, or else `ratio` times the number of channels.
    """

    units: int | None = None
    _: KW_ONLY
    ratio: float = 0.25
    activation: ActivationLike = "relu"
    gate: ActivationLike = "sigmoid"

    def __post_init__(self) -> None:
        self.check(units=optional(whole), ratio=positive)
        self.check(activation=checked_activation, gate=checked_activation)

    def forward(self, x: Value, scope: Scope) -> Value:
        channels = x.shape[-1]
        squeeze = Dense(
            self.units or max(1, round(channels * self.ratio)), activation=self.activation
        )
        means = graph.reduce_mean(x, range(1, x.ndim - 1))
        gates = scope.run([squeeze, Dense(channels, activation=self.gate)], means)
        return x * graph.reshape(gates, (BATCH, *[1] * (x.ndim - 2), channels))
