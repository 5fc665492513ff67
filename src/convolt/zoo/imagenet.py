"""The ImageNet architectures. Layers carry timm's names, by which their weights are found.

Each block is one entry of the list, so that fine-tuning can cut the network after any of them.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from convolt.nn import (
    BatchNorm,
    Block,
    Conv,
    Dense,
    GlobalAvgPool,
    Layer,
    MaxPool,
    Residual,
    SqueezeExcite,
)


def _unit(
    names: tuple[str, str],
    filters: int,
    size: int = 1,
    stride: int = 1,
    activation: str | None = None,
    groups: int = 1,
) -> list[Layer]:
    """A convolution and its batch norm. Padding is even on all sides, as in PyTorch."""
    conv = Conv(
        filters, size, stride=stride, padding=size // 2, groups=groups, bias=False, name=names[0]
    )
    return [conv, BatchNorm(activation=activation, name=names[1])]


def resnet(classes: int, depths: tuple[int, ...], bottleneck: bool = False) -> list[Layer]:
    layers = [*_unit(("conv1", "bn1"), 64, 7, 2, "relu"), MaxPool(3, stride=2, padding=1)]
    inputs = 64
    for stage, depth in enumerate(depths):
        width = 64 * 2**stage
        outputs = 4 * width if bottleneck else width
        for block in range(depth):
            stride = 2 if stage and not block else 1
            body = _bottleneck(width, stride) if bottleneck else _basic(width, stride)
            shortcut = None
            if inputs != outputs:
                shortcut = _unit(("downsample_0", "downsample_1"), outputs, 1, stride)
            name = f"layer{stage + 1}_{block}"
            layers.append(Residual(body, shortcut, activation="relu", name=name))
            inputs = outputs
    return [*layers, GlobalAvgPool(), Dense(classes, name="fc")]


def _basic(width: int, stride: int) -> list[Layer]:
    return _unit(("conv1", "bn1"), width, 3, stride, "relu") + _unit(("conv2", "bn2"), width, 3)


def _bottleneck(width: int, stride: int) -> list[Layer]:
    return [
        *_unit(("conv1", "bn1"), width, 1, 1, "relu"),
        *_unit(("conv2", "bn2"), width, 3, stride, "relu"),
        *_unit(("conv3", "bn3"), 4 * width),
    ]


class _Inverted(NamedTuple):
    """A block that widens its input, filters each channel alone, and narrows it again."""

    size: int
    stride: int
    wide: int
    outputs: int
    activation: str
    squeezed: int = 0

    def layer(self, name: str, inputs: int, excite: SqueezeExcite) -> Layer:
        body: list[Layer] = []
        depthwise, narrowing = ("conv_dw", "bn1"), ("conv_pw", "bn2")
        if self.wide != inputs:
            body += _unit(("conv_pw", "bn1"), self.wide, activation=self.activation)
            depthwise, narrowing = ("conv_dw", "bn2"), ("conv_pwl", "bn3")
        body += _unit(depthwise, self.wide, self.size, self.stride, self.activation, self.wide)
        if self.squeezed:
            body.append(replace(excite, units=self.squeezed, name="se"))
        body += _unit(narrowing, self.outputs)
        keeps_shape = self.stride == 1 and inputs == self.outputs
        return Residual(body, name=name) if keeps_shape else Block(body, name=name)


def _stages(inputs: int, stages: list[list[_Inverted]], excite: SqueezeExcite) -> list[Layer]:
    layers = []
    for stage, blocks in enumerate(stages):
        for number, block in enumerate(blocks):
            layers.append(block.layer(f"blocks_{stage}_{number}", inputs, excite))
            inputs = block.outputs
    return layers


def mobilenetv3_large_100(classes: int) -> list[Layer]:
    swish = "hard_swish"
    stages = [
        [_Inverted(3, 1, 16, 16, "relu")],
        [_Inverted(3, 2, 64, 24, "relu"), _Inverted(3, 1, 72, 24, "relu")],
        [_Inverted(5, 2, 72, 40, "relu", 24), *[_Inverted(5, 1, 120, 40, "relu", 32)] * 2],
        [
            _Inverted(3, 2, 240, 80, swish),
            *[_Inverted(3, 1, wide, 80, swish) for wide in (200, 184, 184)],
        ],
        [_Inverted(3, 1, 480, 112, swish, 120), _Inverted(3, 1, 672, 112, swish, 168)],
        [_Inverted(5, 2, 672, 160, swish, 168), *[_Inverted(5, 1, 960, 160, swish, 240)] * 2],
    ]
    return [
        *_unit(("conv_stem", "bn1"), 16, 3, 2, swish),
        *_stages(16, stages, SqueezeExcite(gate="hard_sigmoid")),
        Block(_unit(("conv", "bn1"), 960, activation=swish), name="blocks_6_0"),
        GlobalAvgPool(),
        Dense(1280, activation=swish, name="conv_head"),
        Dense(classes, name="classifier"),
    ]


def efficientnet_b0(classes: int) -> list[Layer]:
    stages, inputs = [[_Inverted(3, 1, 32, 16, "silu", 8)]], 16
    for depth, size, stride, outputs in [
        (2, 3, 2, 24),
        (2, 5, 2, 40),
        (3, 3, 2, 80),
        (3, 5, 1, 112),
        (4, 5, 2, 192),
        (1, 3, 1, 320),
    ]:
        first = _Inverted(size, stride, 6 * inputs, outputs, "silu", inputs // 4)
        later = _Inverted(size, 1, 6 * outputs, outputs, "silu", outputs // 4)
        stages.append([first, *[later] * (depth - 1)])
        inputs = outputs
    return [
        *_unit(("conv_stem", "bn1"), 32, 3, 2, "silu"),
        *_stages(32, stages, SqueezeExcite(activation="silu")),
        *_unit(("conv_head", "bn2"), 1280, activation="silu"),
        GlobalAvgPool(),
        Dense(classes, name="classifier"),
    ]
