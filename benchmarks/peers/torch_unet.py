"""`convolt.build("unet")` at its usual depth and width, as a PyTorch user writes it."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional


def _convolutions(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        convolution = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        widths = [16, 32, 64, 128, 256]
        self.encoder = nn.ModuleList(map(_convolutions, [3, *widths], widths))
        self.decoder = nn.ModuleList(_convolutions(3 * x, x) for x in reversed(widths[:-1]))
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.encoder[0](x)]
        for block in self.encoder[1:]:
            levels.append(block(functional.max_pool2d(levels[-1], 2)))
        x = levels.pop()
        for block in self.decoder:
            x = block(torch.cat([functional.interpolate(x, scale_factor=2), levels.pop()], 1))
        return self.head(x)
