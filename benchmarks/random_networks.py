"""Seeded random networks, of all kinds of layer."""

from __future__ import annotations

import random
from typing import Any

from convolt import graph, nn

CLASSES = 5
_BUILT_IN = [
    name for name, rule in nn.ACTIVATIONS.items() if rule.__module__.startswith("convolt.")
]


def random_layer(rng: random.Random, channels: int) -> nn.Layer:
    def pair(*sizes: int) -> tuple[int, int]:
        return rng.choice(sizes), rng.choice(sizes)

    activation = rng.choice(_BUILT_IN)
    groups = rng.choice([1, 1, channels])
    sliding: dict[str, Any] = {"stride": pair(1, 1, 2), "padding": rng.choice(["same", "valid", 1])}
    conv = nn.Conv(
        rng.choice([1, 3, 8, 17, 33, 64]) if groups == 1 else channels,
        rng.choice([3, pair(1, 2, 3, 5)]),
        dilation=pair(1, 1, 1, 2),
        groups=groups,
        bias=rng.random() < 0.5,
        activation=activation,
        **sliding,
    )
    body = [nn.Conv(channels, 3, bias=False), nn.BatchNorm()]
    others = [
        rng.choice([nn.MaxPool, nn.AvgPool])(pair(2, 3), **sliding),
        nn.BatchNorm(activation=activation),
        nn.Residual(body, activation=activation),
        nn.Concat([], [nn.Conv(4, 1)], [nn.Conv(3, 3, activation=activation)]),
        nn.SqueezeExcite(),
    ]
    return conv if rng.random() < 0.45 else rng.choice(others)


def random_layers(rng: random.Random, shape: tuple[int, ...]) -> list[nn.Layer]:
    layers: list[nn.Layer] = []
    x, depth = graph.rows("x", shape), rng.randint(2, 6)
    while len(layers) < depth:
        layer = random_layer(rng, x.shape[-1])
        try:
            x = nn.trace([layer], x).output
        except ValueError:  # Its window is larger than what is left of the picture.
            continue
        layers.append(layer)
    pool = rng.choice([nn.Flatten, nn.GlobalAvgPool, nn.GlobalMaxPool])
    return [*layers, pool(), nn.Dense(CLASSES)]
