"""DINOv2 (Oquab and others, 2023): a vision transformer that learnt features without labels."""

from __future__ import annotations

from convolt.nn import (
    Attention,
    Block,
    ClassToken,
    Dense,
    Layer,
    LayerNorm,
    LayerScale,
    NoHead,
    Patches,
    Residual,
)

STORED_NAMES = {
    r"^blocks_(\d+)\.residual\d": r"encoder.layer.\1",
    r"attention\.(query|key|value)": r"attention.attention.\1",
    r"attention\.output": "attention.output.dense",
    r"\.fc": ".mlp.fc",
    r"(layer_scale\d)\.scale": r"\1.lambda1",
    r"^norm": "layernorm",
    "projection": "patch_embeddings.projection",
    "class_token": "cls_token",
    "positions": "position_embeddings",
}
"""Patterns in the weights' names, and what the transformers library has in their place."""


def small() -> list[Layer]:
    channels, heads, depth = 384, 6, 12

    def residual(number: int, *layers: Layer) -> Layer:
        norm = LayerNorm(eps=1e-6, name=f"norm{number}")
        return Residual([norm, *layers, LayerScale(name=f"layer_scale{number}")])

    attention = residual(1, Attention(heads, name="attention"))
    perceptron = residual(
        2,
        Dense(4 * channels, flatten=False, activation="gelu", name="fc1"),
        Dense(channels, flatten=False, name="fc2"),
    )
    return [
        Patches(channels, size=14, grid=37, name="embeddings"),
        *(Block([attention, perceptron], name=f"blocks_{n}") for n in range(depth)),
        LayerNorm(eps=1e-6, name="norm"),
        ClassToken(name="class_token"),
        NoHead(name="head"),
    ]
