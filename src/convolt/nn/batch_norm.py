"""Batch normalisation. It works on the small per-channel values, and touches big ones seldom."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import cache, partial

from convolt import graph
from convolt.errors import number, positive
from convolt.graph import Value, reduce_mean, reduce_sum
from convolt.nn.activations import ActivationLike, activate, checked_activation
from convolt.nn.tracing import Layer, Scope


@dataclass(frozen=True)
class BatchNorm(Layer):
    """Normalises each channel: by the batch's statistics in training, else by the stored ones.

    Args:
        momentum: the share of the stored statistics that each step keeps.
        eps: added to the variance, so that nothing is divided by zero.
        activation: applied to the result.
    """

    _: KW_ONLY
    momentum: float = 0.9
    eps: float = 1e-5
    activation: ActivationLike = None

    def __post_init__(self) -> None:
        self.check(momentum=partial(number, at_least=0, at_most=1), eps=positive)
        self.check(activation=checked_activation)

    def forward(self, x: Value, scope: Scope) -> Value:
        channels = x.shape[-1:]
        scale, offset = scope.weight("scale", channels, 1.0), scope.weight("offset", channels)
        mean, variance = scope.statistic("mean", channels), scope.statistic("variance", channels, 1)
        if scope.frozen or not scope.training:
            gain = scale / graph.sqrt(variance + self.eps)
            return activate(self.activation, x * gain + (offset - mean * gain))

        batch_mean, batch_variance = _moments(x)
        informative: Value | float = 1.0
        if x.size == channels[0]:  # One value a channel has no spread, and would spoil the average.
            informative = graph.batch_size() > 1
            scope.trace.smallest_batch = 2
        scope.track(mean, batch_mean, self.momentum, informative)
        scope.track(variance, batch_variance, self.momentum, informative)
        inverse_deviation = 1 / graph.sqrt(batch_variance + self.eps)
        return activate(
            self.activation, _normalise(x, batch_mean, inverse_deviation, scale, offset)
        )


def _moments(x: Value) -> tuple[Value, Value]:
    """Each channel's mean and biased variance, from one pass over `x`.

    Sums are taken around each sample's first pixel, so a large mean does not drown the spread.
    """
    pixels, samples = range(1, x.ndim - 1), range(x.ndim - 1)
    if x.size == x.shape[-1]:
        mean = reduce_mean(x, samples)
        return mean, reduce_mean((x - mean) ** 2, samples)
    pivot = x
    for axis in pixels:
        pivot = graph.narrow(pivot, axis, 0, 1)
    distance = x - pivot
    drift = reduce_mean(distance, pixels, keepdims=True)
    own_variance = reduce_mean(distance * distance, pixels, keepdims=True) - drift * drift
    own_mean = pivot + drift
    mean = reduce_mean(own_mean, samples)
    return mean, reduce_mean(graph.maximum(own_variance, 0) + (own_mean - mean) ** 2, samples)


def _normalise(
    x: Value, mean: Value, inverse_deviation: Value, scale: Value, offset: Value
) -> Value:
    centred, gain = x - mean, scale * inverse_deviation

    @cache
    def gradient(upstream: Value) -> list[Value]:
        samples = range(x.ndim - 1)
        for_offset = reduce_sum(upstream, samples)
        for_scale = reduce_sum(upstream * centred, samples) * inverse_deviation
        share = gain / (graph.batch_size() * (x.size // x.shape[-1]))
        stretch, shift = for_scale * inverse_deviation * share, for_offset * share
        return [upstream * gain - centred * stretch - shift, for_scale, for_offset]

    return graph.with_gradient(centred * gain + offset, [x, scale, offset], gradient)
