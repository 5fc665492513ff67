"""The graph: a few primitives, from which layers, losses and optimizers are composed."""

# ruff: noqa: I001  (value.py must load first: see its last line)
from convolt.graph.value import (
    BATCH,
    Array,
    DType,
    GraphError,
    Shape,
    Value,
    format_shape,
    labelled,
)
from convolt.graph.differentiation import composite, gradients, stop_gradient, with_gradient
from convolt.graph.leaves import argument, batch_size, constant, row_numbers, rows, variable
from convolt.graph.pointwise import cast, equal, exp, floor, log, maximum, minimum, sqrt, where
from convolt.graph.pooling import average_pool, max_pool
from convolt.graph.products import conv, conv_transpose, matmul
from convolt.graph.program import Program
from convolt.graph.random import fold_in, uniform
from convolt.graph.resampling import resample, resize
from convolt.graph.shapes import (
    broadcast,
    concat,
    gather,
    narrow,
    reduce_max,
    reduce_mean,
    reduce_sum,
    reshape,
    transpose,
)
from convolt.graph.window import Window

__all__ = [
    "BATCH",
    "Array",
    "DType",
    "GraphError",
    "Program",
    "Shape",
    "Value",
    "Window",
    "argument",
    "average_pool",
    "batch_size",
    "broadcast",
    "cast",
    "composite",
    "concat",
    "constant",
    "conv",
    "conv_transpose",
    "equal",
    "exp",
    "floor",
    "fold_in",
    "format_shape",
    "gather",
    "gradients",
    "labelled",
    "log",
    "matmul",
    "max_pool",
    "maximum",
    "minimum",
    "narrow",
    "reduce_max",
    "reduce_mean",
    "reduce_sum",
    "resample",
    "reshape",
    "resize",
    "row_numbers",
    "rows",
    "sqrt",
    "stop_gradient",
    "transpose",
    "uniform",
    "variable",
    "where",
    "with_gradient",
]
