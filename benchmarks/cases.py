"""What is timed: the networks, each with its input and batch size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from convolt import Model, build
from convolt.nn import (
    AvgPool,
    BatchNorm,
    Concat,
    Conv,
    Dense,
    Dropout,
    GlobalAvgPool,
    Layer,
    MaxPool,
    Residual,
)
from convolt.zoo import ARCHITECTURES, dinov2, small

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Case:
    name: str
    layers: Sequence[Layer]
    input_shape: tuple[int, ...]
    batch: int

    def model(self, **options: Any) -> Model:
        """One with no list of layers is built by its name."""
        if self.layers:
            return Model(self.layers, self.input_shape, **options)
        return build(self.name, self.input_shape, **options)

    def data(self, count: int, pixels: bool) -> tuple[Array, Array]:
        """Random pictures, as `uint8` pixels or as float32, and their labels."""
        *pixels_each, classes = self.model().output_shape
        random = np.random.default_rng(0)
        x = random.integers(256, size=(count, *self.input_shape), dtype=np.uint8)
        return x if pixels else x / np.float32(255), random.integers(
            classes, size=(count, *pixels_each)
        )

    def flops(self, training: bool) -> float:
        """The operations of a step's products by the direct algorithm, padding taps included.

        Training does each product three times, but needs no gradient for the pictures.
        """
        rows = self.model().summary().rows
        first, *others = (2.0 * self.batch * row.multiply_adds for row in rows)
        return 2 * first + 3 * sum(others) if training else first + sum(others)


def _unit(filters: int, size: int = 3, **settings: Any) -> list[Layer]:
    return [Conv(filters, size, bias=False, **settings), BatchNorm(activation="relu")]


def _relu(filters: int, size: Any = 3, **settings: Any) -> Layer:
    return Conv(filters, size, activation="relu", **settings)


def _pooled(*widths: int) -> list[Layer]:
    return [layer for width in widths for layer in (*_unit(width), MaxPool(2))]


def _separable(inputs: int, outputs: int, stride: int) -> list[Layer]:
    return [*_unit(inputs, stride=stride, groups=inputs), *_unit(outputs, 1)]


def _inception(width: int) -> Layer:
    return Concat(
        [_relu(width, 1)],
        [_relu(width, 1), _relu(2 * width)],
        [_relu(width // 2, 1), _relu(width, 5)],
        [MaxPool(3, stride=1, padding="same"), _relu(width, 1)],
    )


def _bottleneck(width: int, stride: int, groups: int = 1) -> Layer:
    body = [*_unit(width, 1), *_unit(width, stride=stride, groups=groups), *_unit(4 * width, 1)]
    return Residual(body, _unit(4 * width, 1, stride=stride))


_MNIST, _CIFAR = (28, 28, 1), (32, 32, 3)
_HEAD = [GlobalAvgPool(), Dense(10)]
_LENET = [
    *(Conv(6, 5, activation="tanh"), AvgPool(2)),
    *(Conv(16, 5, padding="valid", activation="tanh"), AvgPool(2)),
    *(Dense(120, activation="tanh"), Dense(84, activation="tanh"), Dense(10)),
]
_STRIDED = [*_unit(24, 5, stride=2), *_unit(48, stride=2), *_unit(96, stride=2), *_HEAD]
_WIDE = [
    *(_relu(16, (3, 7)), MaxPool(2), _relu(40), MaxPool((1, 2)), _relu(56, dilation=2)),
    *(MaxPool(2), Dense(64, activation="relu"), Dense(12)),
]
_FIVES = [
    *(_relu(32, 5), MaxPool(3, stride=2), _relu(64, 5), MaxPool(3, stride=2)),
    *(Dense(256, activation="relu"), Dropout(0.5), Dense(10)),
]
_DEPTHWISE = [
    *_unit(32, stride=2),
    *_separable(32, 64, 1),
    *_separable(64, 128, 2),
    *_separable(128, 128, 1),
    *_separable(128, 256, 2),
    *_HEAD,
]
_BRANCHED = [_relu(32), MaxPool(2), _inception(16), MaxPool(2), _inception(32), *_HEAD]
_WIDE_STRIDES = [_relu(64), *(_relu(width, stride=2) for width in (128, 256, 256)), *_HEAD]
_BOTTLENECKS = [*_unit(64), _bottleneck(32, 1), _bottleneck(64, 2, 8), _bottleneck(128, 2), *_HEAD]
_DENSE_HEAD = [
    *(layer for width in (32, 64, 128) for layer in (_relu(width, padding="valid"), MaxPool(2))),
    *(Dense(512, activation="relu"), Dense(2)),
]
_DENSE = [Dense(512, activation="relu"), Dense(256, activation="relu"), Dense(10)]


def _ready_made(name: str, batch: int) -> Case:
    known = ARCHITECTURES[name]
    return Case(name, known.layers(known.classes), known.input_shape, batch)


CASES = {
    case.name: case
    for case in [
        _ready_made("minimal", 64),
        *(_ready_made(name, 128) for name in ("convnet", "vgg", "resnet9")),
        *(
            _ready_made(name, 32)
            for name in ("resnet18", "resnet50", "mobilenetv3_large_100", "efficientnet_b0")
        ),
        Case("dinov2_small", [*dinov2.small()[:-1], Dense(10)], (224, 224, 3), 8),
        Case("unet", (), (128, 128, 3), 16),
        Case("lenet-tanh", _LENET, _MNIST, 64),
        Case("odd-channels", [*_pooled(17, 33, 67), Dense(7)], (45, 45, 3), 50),
        Case("non-square", _WIDE, (40, 100, 1), 32),
        Case("strided", _STRIDED, (64, 64, 3), 64),
        Case("wide-strides", _WIDE_STRIDES, _CIFAR, 64),
        Case("five-by-five", _FIVES, _CIFAR, 64),
        Case("depthwise", _DEPTHWISE, (96, 96, 3), 32),
        Case("branched", _BRANCHED, _CIFAR, 64),
        Case("bottlenecks", _BOTTLENECKS, _CIFAR, 32),
        Case("dense-head", _DENSE_HEAD, (150, 150, 3), 20),
        Case("dense-only", _DENSE, _MNIST, 128),
        Case("input-16", [*_pooled(32, 64), Dense(2)], (16, 16, 3), 128),
        Case("input-512", [*_pooled(16, 32, 64, 64, 128), *_HEAD], (512, 512, 3), 4),
        Case("classes-1000", small.vgg(1000), _CIFAR, 128),
        Case("batch-1", small.convnet(10), _MNIST, 1),
        Case("batch-1024", small.convnet(10), _MNIST, 1024),
    ]
}
