"""Attention, and the small layers that a vision transformer needs around it."""

from __future__ import annotations

import math
from dataclasses import dataclass

from convolt import graph
from convolt.errors import number, whole
from convolt.graph import BATCH, GraphError, Value, narrow, reshape, transpose
from convolt.nn.layers import Conv, Dense, picture_size
from convolt.nn.losses import softmax
from convolt.nn.tracing import Layer, Scope, require_bounded

_HEADS_FIRST = 0, 2, 1, 3


@dataclass(frozen=True)
class Attention(Layer):
    """Multi-head self-attention among a sample's tokens, or among a picture's pixels.

    It holds the dense layers `query`, `key`, `value` and `output`, and keeps its input's shape.

    Args:
        heads: into how many parts the channels are divided, each of which attends on its own.
    """

    heads: int

    def __post_init__(self) -> None:
        self.check(heads=whole)

    def forward(self, x: Value, scope: Scope) -> Value:
        channels = x.shape[-1]
        if channels % self.heads:
            raise GraphError(f"heads={self.heads} does not divide {channels} channels")

        def project(name: str, x: Value) -> Value:
            return scope.run([Dense(channels, flatten=False, name=name)], x)

        split = BATCH, x.size // channels, self.heads, channels // self.heads
        parts = (reshape(project(name, x), split) for name in ("query", "key", "value"))
        mixed = attend(*(transpose(part, _HEADS_FIRST) for part in parts))
        return project("output", reshape(transpose(mixed, _HEADS_FIRST), x.shape))


def attend(queries: Value, keys: Value, values: Value) -> Value:
    """Scaled dot-product attention, on values of the shape (N, heads, tokens, channels)."""
    scores = graph.matmul(queries, keys, transpose_b=True)
    require_bounded(f"attention among {keys.shape[-2]:,} tokens", scores)
    return graph.matmul(softmax(scores * (1 / math.sqrt(keys.shape[-1]))), values)


@dataclass(frozen=True)
class Patches(Layer):
    """Turns a picture into tokens: the class token, and then one for each patch, row by row.

    Args:
        channels: how many each token has.
        size: the side of a patch, in pixels.
        grid: the patches on a side of the square for which the positions' embeddings are kept.
            For any other picture they are resized.
    """

    channels: int
    size: int
    grid: int

    def __post_init__(self) -> None:
        self.check(channels=whole, size=whole, grid=whole)

    def forward(self, x: Value, scope: Scope) -> Value:
        if any(side % self.size for side in picture_size(x)):
            raise GraphError(f"the height and width must be multiples of {self.size}")
        channels, grid = self.channels, self.grid
        x = scope.run([Conv(channels, self.size, stride=self.size, name="projection")], x)
        token = scope.weight("class_token", (1, 1, channels))
        positions = scope.weight(
            "positions", (1, 1 + grid**2, channels), lambda rng, shape: rng.normal(0, 0.02, shape)
        )
        first = graph.broadcast(token + narrow(positions, 1, 0, 1), (BATCH, 1, channels))
        square = reshape(narrow(positions, 1, 1, 1 + grid**2), (1, grid, grid, channels))
        x += graph.resize(square, picture_size(x), "bicubic")
        return graph.concat([first, reshape(x, (BATCH, x.size // channels, channels))], 1)


@dataclass(frozen=True)
class ClassToken(Layer):
    """The first of each sample's tokens."""

    def forward(self, x: Value, scope: Scope) -> Value:
        return reshape(narrow(x, 1, 0, 1), (BATCH, x.shape[-1]))


@dataclass(frozen=True)
class LayerScale(Layer):
    """Multiplies each channel by a trained factor, which starts as `init`."""

    init: float = 1.0

    def __post_init__(self) -> None:
        self.check(init=number)

    def forward(self, x: Value, scope: Scope) -> Value:
        return x * scope.weight("scale", x.shape[-1:], self.init)
