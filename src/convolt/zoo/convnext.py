"""ConvNeXt (Liu and others, 2022): a convolutional network with a transformer's proportions."""

from __future__ import annotations

from convolt.nn import Block, Conv, Dense, GlobalAvgPool, Layer, LayerNorm, LayerScale, Residual


def tiny() -> list[Layer]:
    layers: list[Layer] = [_shrinking(96, 4, "stem_0"), _norm("stem_1")]
    for stage, depth in enumerate((3, 3, 9, 3)):
        channels = 96 << stage
        if stage:
            shrinking = _norm("downsample_0"), _shrinking(channels, 2, "downsample_1")
            layers.append(Block(shrinking, name=f"stages_{stage}"))
        body = (
            Conv(channels, 7, groups=channels, name="conv_dw"),
            _norm("norm"),
            Dense(4 * channels, flatten=False, activation="gelu", name="fc1"),
            Dense(channels, flatten=False, name="fc2"),
            LayerScale(),
        )
        layers += [Residual(body, name=f"stages_{stage}_blocks_{n}") for n in range(depth)]
    return [*layers, GlobalAvgPool(), _norm("head_norm"), Dense(1000, name="head_fc")]


def _shrinking(channels: int, factor: int, name: str) -> Layer:
    return Conv(channels, factor, stride=factor, padding="valid", name=name)


def _norm(name: str) -> Layer:
    return LayerNorm(eps=1e-6, name=name)


STORED_NAMES = {
    "_blocks": ".blocks",
    "^head_": "head.",
    r"\.fc(?=\d)": ".mlp.fc",
    r"layer_scale1\.scale": "gamma",
}
"""Patterns in the weights' names, and what timm has in their place."""
