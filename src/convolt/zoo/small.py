"""Networks for small pictures, trained from scratch. Each takes the number of classes."""

from __future__ import annotations

from convolt.nn import BatchNorm, Conv, Dense, Dropout, GlobalMaxPool, Layer, MaxPool, Residual


def minimal(classes: int) -> list[Layer]:
    return [Conv(8, 5, activation="relu"), MaxPool(2), Dense(classes)]


def convnet(classes: int) -> list[Layer]:
    return [
        Conv(32, 3, padding="valid", activation="relu"),
        MaxPool(2),
        Conv(64, 3, padding="valid", activation="relu"),
        MaxPool(2),
        Dropout(0.5),
        Dense(classes),
    ]


def vgg(classes: int) -> list[Layer]:
    return [
        *convolutions(32, 32),
        MaxPool(2),
        *convolutions(64, 64),
        MaxPool(2),
        *convolutions(128, 128),
        MaxPool(2),
        Dropout(0.5),
        Dense(classes),
    ]


def resnet9(classes: int) -> list[Layer]:
    return [
        *convolutions(64, 128),
        MaxPool(2),
        Residual(convolutions(128, 128)),
        *convolutions(256),
        MaxPool(2),
        *convolutions(512),
        MaxPool(2),
        Residual(convolutions(512, 512)),
        GlobalMaxPool(),
        Dense(classes),
    ]


def convolutions(*widths: int) -> list[Layer]:
    """For each width, a 3×3 convolution, batch norm and ReLU."""
    units = ((Conv(width, 3, bias=False), BatchNorm(activation="relu")) for width in widths)
    return [layer for unit in units for layer in unit]
