"""The networks of `benchmarks.layers`, as a PyTorch user writes them."""

from __future__ import annotations

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional


def _convolutions(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        convolution = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class _PlainEncoder(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(map(_convolutions, [3, *widths], widths))

    def forward(self, x: Tensor) -> list[Tensor]:
        levels = [self.blocks[0](x)]
        for block in self.blocks[1:]:
            levels.append(block(functional.max_pool2d(levels[-1], 2)))
        return levels


class UNet(nn.Module):
    """The twin of `convolt.build("unet")` at its usual depth and width."""

    def __init__(self, classes: int, encoder: str | None) -> None:
        super().__init__()
        self.plain, widths = encoder is None, [16, 32, 64, 128]
        if encoder:
            self.encoder = timm.create_model(encoder, features_only=True, out_indices=range(4))
            *skips, deepest = 3, *self.encoder.feature_info.channels()
        else:
            skips, deepest = widths, 256
            self.encoder = _PlainEncoder([*skips, deepest])
        inputs = [skip + below for skip, below in zip(skips, [*widths[1:], deepest], strict=True)]
        self.decoder = nn.ModuleList(map(_convolutions, inputs[::-1], widths[::-1]))
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        *skips, x = self.encoder(x) if self.plain else [x, *self.encoder(x)]
        for block, skip in zip(self.decoder, skips[::-1], strict=True):
            x = block(torch.cat([functional.interpolate(x, scale_factor=2), skip], 1))
        return self.head(x)
