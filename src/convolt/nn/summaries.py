"""Layers that fit a pretrained network to other pictures, and sum up what it finds in them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from convolt import graph
from convolt.errors import pair
from convolt.graph import BATCH, Value, narrow, reduce_max, reduce_mean
from convolt.nn.layers import picture_size
from convolt.nn.tracing import Layer, Scope

_PLACES = 1, 2
_TINY = 1e-6


@dataclass(frozen=True)
class Resize(Layer):
    """Stretches pictures to a height and a width, with bicubic interpolation."""

    size: tuple[int, int]

    def __post_init__(self) -> None:
        self.check(size=pair)

    def forward(self, x: Value, scope: Scope) -> Value:
        picture_size(x)
        return graph.resize(x, self.size, "bicubic")


@dataclass(frozen=True)
class TokenMap(Layer):
    """A transformer's tokens, without the class token, as a map of so many rows and columns."""

    grid: tuple[int, int]

    def __post_init__(self) -> None:
        self.check(grid=pair)

    def forward(self, x: Value, scope: Scope) -> Value:
        return graph.reshape(narrow(x, 1, 1, x.shape[1]), (BATCH, *self.grid, x.shape[-1]))


@dataclass(frozen=True)
class StatisticsPool(Layer):
    """For each channel: its mean and deviation; its extremes; and where it is strong.

    The last are the excess of the upper half and of the left half, and the mean of the middle.
    """

    KINDS: ClassVar = 2, 2, 3
    """How many values of each kind a channel gives, in their order."""

    def forward(self, x: Value, scope: Scope) -> Value:
        channels = x.shape[-1]
        middle, sides = x, picture_size(x)
        mean = reduce_mean(x, _PLACES)
        centred = x - graph.reshape(mean, (BATCH, 1, 1, channels))
        found = [mean, graph.sqrt(reduce_mean(centred * centred, _PLACES) + _TINY)]
        found += [reduce_max(x, _PLACES), reduce_max(-x, _PLACES)]
        for axis, side in zip(_PLACES, sides, strict=True):
            half = (side + 1) // 2
            found.append(reduce_mean(narrow(centred, axis, 0, half), _PLACES))
            middle = narrow(middle, axis, side // 4, side - side // 4)
        return graph.concat([*found, reduce_mean(middle, _PLACES)])
