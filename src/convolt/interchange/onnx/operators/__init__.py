"""What each ONNX operator means in Convolt's layers.

A function takes a node's inputs in order, and its attributes by name. An input is a `Tensor` if it
depends on the network's input, and otherwise an array. An unknown attribute is thus an error.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from convolt.interchange.onnx.operators import (
    pointwise,
    products,
    reductions,
    resizing,
    shapes,
    windows,
)
from convolt.interchange.onnx.operators.pointwise import activation, folded, function, scaled

OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": partial(function, "abs"),
    "Add": pointwise.add,
    "AveragePool": windows.average_pool,
    "BatchNormalization": reductions.batch_norm,
    "Cast": pointwise.cast,
    "Celu": pointwise.celu,
    "Clip": pointwise.clip,
    "Concat": shapes.concat,
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    "DepthToSpace": shapes.depth_to_space,
    "Div": pointwise.divide,
    "Dropout": pointwise.dropout,
    "Elu": pointwise.elu,
    "Equal": partial(function, "equal"),
    "Erf": partial(function, "erf"),
    "Exp": partial(function, "exp"),
    "Expand": shapes.expand,
    "Flatten": shapes.flatten,
    "Floor": partial(function, "floor"),
    "Gather": shapes.gather,
    "Gelu": pointwise.gelu,
    "Gemm": products.gemm,
    "GlobalAveragePool": partial(reductions.global_pool, "mean"),
    "GlobalMaxPool": partial(reductions.global_pool, "max"),
    "Greater": partial(function, "greater"),
    "GreaterOrEqual": partial(function, "greater_equal"),
    "GroupNormalization": reductions.group_norm,
    "HardSigmoid": pointwise.hard_sigmoid,
    "HardSwish": partial(activation, "hard_swish"),
    "Identity": lambda x: x,
    "InstanceNormalization": reductions.instance_norm,
    "LRN": reductions.local_response_norm,
    "LayerNormalization": reductions.layer_norm,
    "LeakyRelu": pointwise.leaky_relu,
    "Less": partial(function, "less"),
    "LessOrEqual": partial(function, "less_equal"),
    "Log": partial(function, "log"),
    "LogSoftmax": partial(reductions.softmax, log=True),
    "LpNormalization": reductions.lp_normalization,
    "MatMul": products.matmul,
    "Max": partial(folded, "maximum"),
    "MaxPool": windows.max_pool,
    "Mean": lambda *terms: scaled(folded("add", *terms), 1 / len(terms)),
    "Min": partial(folded, "minimum"),
    "Mish": lambda x: pointwise.multiply(x, activation("tanh", activation("softplus", x))),
    "Mul": pointwise.multiply,
    "Neg": lambda x: scaled(x, -1.0),
    "PRelu": partial(function, "leaky_relu"),
    "Pad": shapes.pad,
    "Pow": pointwise.power,
    "Reciprocal": partial(function, "reciprocal"),
    "ReduceL1": reductions.reduce_l1,
    "ReduceL2": reductions.reduce_l2,
    "ReduceMax": partial(reductions.reduce, "max"),
    "ReduceMean": partial(reductions.reduce, "mean"),
    "ReduceMin": reductions.reduce_min,
    "ReduceSum": partial(reductions.reduce, "sum"),
    "ReduceSumSquare": reductions.sum_of_squares,
    "Relu": partial(activation, "relu"),
    "Reshape": shapes.reshape,
    "Resize": resizing.resize,
    "Selu": pointwise.selu,
    "Shape": shapes.shape,
    "Sigmoid": partial(activation, "sigmoid"),
    "Slice": shapes.slice_,
    "Softmax": reductions.softmax,
    "Softplus": partial(activation, "softplus"),
    "SpaceToDepth": shapes.space_to_depth,
    "Split": shapes.split,
    "Sqrt": partial(function, "sqrt"),
    "Squeeze": shapes.squeeze,
    "Sub": pointwise.subtract,
    "Sum": partial(folded, "add"),
    "Swish": pointwise.swish,
    "Tanh": partial(activation, "tanh"),
    "Tile": shapes.tile,
    "Transpose": shapes.transpose,
    "Unsqueeze": shapes.unsqueeze,
    "Where": partial(function, "where"),
}

BEFORE_OPSET_13: dict[str, Callable[..., Any]] = OPERATORS | {
    "LogSoftmax": partial(reductions.flat_softmax, log=True),
    "Softmax": reductions.flat_softmax,
}
