"""U-Net (Ronneberger and others, 2015): an encoder, and a decoder that reads each of its sizes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from convolt.nn import Architecture, Block, Concatenate, Conv, Input, Layer, MaxPool, Upsample
from convolt.nn.symbols import Symbol
from convolt.zoo.small import convolutions


def plain_encoder(depth: int, width: int) -> list[Layer]:
    layers: list[Layer] = [Block(convolutions(width, width), name="encoder0")]
    for level in range(1, depth + 1):
        pool, channels = MaxPool(2, padding="same"), width << level
        layers.append(Block([pool, *convolutions(channels, channels)], name=f"encoder{level}"))
    return layers


def encoder_of(architecture: Architecture) -> list[Layer]:
    """A network's layers, under the names that their weights have."""
    nodes = architecture.nodes
    if any(node.sources != (before.name,) for before, node in pairwise(nodes)):
        raise ValueError("a U-Net's encoder must be a model that was made from a list of layers")
    return [replace(node.layer, name=node.name) for node in nodes]


def unet(x: Input, encoder: Sequence[Layer], classes: int, depth: int, width: int) -> Symbol:
    """Scores for each pixel. The encoder is used until it has shrunk the picture `depth` times."""
    levels: dict[Sequence[int], Symbol] = {x.shape[1:3]: x}  # The last value of each size.
    y: Symbol = x
    for layer in encoder:
        if len((y := layer(y)).shape) != 4:
            break
        levels[y.shape[1:3]] = y
    if len(levels) <= depth:
        raise ValueError(
            f"the encoder shrinks pictures of {x.shape[1]}×{x.shape[2]} {len(levels) - 1} times, "
            f"and depth={depth} needs more: take larger pictures, a lower depth or another encoder"
        )
    *skips, y = list(levels.values())[: depth + 1]
    for level, skip in reversed(list(enumerate(skips))):
        y = Upsample(name=f"decoder{level}_upsample")([y, skip])
        y = Concatenate(name=f"decoder{level}_join")([y, skip])
        y = Block(convolutions(width << level, width << level), name=f"decoder{level}")(y)
    return Conv(classes, 1, name="head")(y)
