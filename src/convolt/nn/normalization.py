"""Normalisation of each sample by its own statistics. It is the same in training and inference."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial

from convolt import graph
from convolt.errors import positive, whole
from convolt.graph import BATCH, GraphError, Value, reduce_mean, reshape
from convolt.nn.activations import ActivationLike, activate, checked_activation
from convolt.nn.tracing import Layer, Scope


@dataclass(frozen=True)
class LayerNorm(Layer):
    """Normalises the channels of each pixel or token, and then scales and shifts each channel.

    Args:
        eps: added to the variance, so that nothing is divided by zero.
        activation: applied to the result.
    """

    _: KW_ONLY
    eps: float = 1e-5
    activation: ActivationLike = None

    def __post_init__(self) -> None:
        self.check(eps=positive, activation=checked_activation)

    def forward(self, x: Value, scope: Scope) -> Value:
        mean = partial(reduce_mean, axes=-1, keepdims=True)
        return _finish(self, standardized(x, mean, self.eps), scope)


@dataclass(frozen=True)
class GroupNorm(Layer):
    """Normalises groups of channels over the whole picture. Unlike batch norm, it needs no batch.

    Args:
        groups: into how many runs of neighbours the channels are divided.
        eps, activation: as in `LayerNorm`.
    """

    groups: int
    _: KW_ONLY
    eps: float = 1e-5
    activation: ActivationLike = None

    def __post_init__(self) -> None:
        self.check(groups=whole, eps=positive, activation=checked_activation)

    def forward(self, x: Value, scope: Scope) -> Value:
        if x.shape[-1] % self.groups:
            raise GraphError(f"groups={self.groups} does not divide {x.shape[-1]} channels")
        return _finish(self, standardized(x, self._mean, self.eps), scope)

    def _mean(self, x: Value) -> Value:
        """Pixels are summed first, so that the loop over them fills its vectors with channels."""
        channels = reduce_mean(x, range(1, x.ndim - 1), keepdims=True)
        grouped = reshape(channels, (BATCH, self.groups, x.shape[-1] // self.groups))
        means = reduce_mean(grouped, 2, keepdims=True)
        return reshape(graph.broadcast(means, grouped.shape), channels.shape)


def standardized(x: Value, mean: Callable[[Value], Value], eps: float) -> Value:
    """`x` with mean 0 and variance 1. The result of `mean` must broadcast to `x`."""
    centred = x - mean(x)
    gain = 1 / graph.sqrt(mean(centred * centred) + eps)
    y = centred * gain
    return graph.with_gradient(y, [x], lambda g: [(g - mean(g) - y * mean(g * y)) * gain])


def _finish(layer: LayerNorm | GroupNorm, x: Value, scope: Scope) -> Value:
    scale, offset = scope.weight("scale", x.shape[-1:], 1.0), scope.weight("offset", x.shape[-1:])
    return activate(layer.activation, x * scale + offset)
