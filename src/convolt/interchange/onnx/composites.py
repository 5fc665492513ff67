"""The composites for which ONNX has operators. Any other is written as its arithmetic.

Runtimes fuse `Relu` or `HardSigmoid` into a convolution, but not the arithmetic that spells them.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from convolt.graph import Array
from convolt.interchange.onnx.builder import Builder, Tensor

_ZERO, _HALF, _ONE, _ROOT_TWO, _SIX = (np.array(x, np.float32) for x in (0, 0.5, 1, 2**0.5, 6))


def _hard_sigmoid(onnx: Builder, x: Tensor) -> Tensor:
    return onnx.add("HardSigmoid", x, alpha=1 / 6, beta=0.5)


def _gelu(onnx: Builder, x: Tensor) -> Tensor:
    twice_share = onnx.add("Add", onnx.add("Erf", onnx.add("Div", x, _ROOT_TWO)), _ONE)
    return onnx.add("Mul", onnx.add("Mul", x, twice_share), _HALF)


RESIZE_MODES = {"upsample_nearest": "nearest", "upsample_bilinear": "linear"}


def upsampled(onnx: Builder, x: Tensor, name: str, factors: Array) -> Tensor:
    """Pictures with channels first. The second input, a region to crop, stays empty."""
    settings, scales = {"mode": RESIZE_MODES[name]}, np.array([1, 1, *factors], np.float32)
    if name == "upsample_nearest":  # The one form of it that all runtimes have.
        settings |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return onnx.add("Resize", x, np.zeros(0, np.float32), scales, **settings)


COMPOSITES: dict[str, Callable[[Builder, Tensor, int], Tensor]] = {
    "relu": lambda onnx, x, _: onnx.add("Relu", x),
    "relu6": lambda onnx, x, _: onnx.add("Clip", x, _ZERO, _SIX),
    "leaky_relu": lambda onnx, x, _: onnx.add("LeakyRelu", x, alpha=0.01),
    "elu": lambda onnx, x, _: onnx.add("Elu", x),
    "tanh": lambda onnx, x, _: onnx.add("Tanh", x),
    "sigmoid": lambda onnx, x, _: onnx.add("Sigmoid", x),
    "silu": lambda onnx, x, _: onnx.add("Mul", x, onnx.add("Sigmoid", x)),
    # OpenCV takes any Mul(a, HardSigmoid(b)) for hard-swish, unless a node stands between them.
    "hard_sigmoid": lambda onnx, x, _: onnx.add("Identity", _hard_sigmoid(onnx, x)),
    "hard_swish": lambda onnx, x, _: onnx.add("Mul", x, _hard_sigmoid(onnx, x)),
    "gelu": lambda onnx, x, _: _gelu(onnx, x),
    "softmax": lambda onnx, x, channel_axis: onnx.add("Softmax", x, axis=channel_axis),
}
"""Each writer takes the builder, the operand, and the place of the operand's axis of channels."""
