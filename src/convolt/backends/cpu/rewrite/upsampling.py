"""Convolves upsampled pictures, as in a U-Net's decoder, without making them.

Where each pixel is repeated, several taps read the same number, so their weights can be added
first. That leaves a transposed convolution of the small pictures, with 4/9 of the multiplications.
Channels that were joined on get a convolution of their own, so the joined copy goes too.
"""

from __future__ import annotations

from convolt import graph
from convolt.graph import Program, Shape, Value, Window
from convolt.graph.products import Conv, ConvInputGradient, ConvKernelGradient, ConvOp
from convolt.graph.shapes import Broadcast, Concat, Reduce, Reshape, Slice

_WINDOW = Window((3, 3), padding=((1, 1), (1, 1)))
_SPREAD_WINDOW = Window((4, 4), (2, 2), padding=_WINDOW.padding)
_FEWEST_PIXELS = 256
"""In smaller pictures, the work on the larger kernel outweighs the gain."""


def absorb_upsampling(program: Program) -> Program:
    pooled = {node: x for node in program.nodes if (x := _pooled_gradient(node)) is not None}
    sliced = {x.inputs[0] for x in pooled.values() if isinstance(x.op, Slice)}

    def replace(node: Value, inputs: tuple[Value, ...]) -> Value:
        match node.op, inputs:
            case Conv() as op, (x, kernel) if _absorbs(op, x):
                return _conv(x, kernel)
            case ConvKernelGradient() as op, (x, upstream) if _absorbs(op, x):
                kernel = graph.variable("", node.shape)
                return graph.gradients(_conv(x, kernel), [kernel], upstream)[0]
            case Slice(3, start, stop), (gradient,) if node.inputs[0] in sliced:
                upstream, kernel = gradient.inputs
                kernel = graph.narrow(kernel, 2, start, stop)
                return ConvInputGradient(_WINDOW, 1, node.shape)(upstream, kernel)
            case Reduce(), (windows,) if node in pooled:
                upstream, kernel = windows.inputs[0].inputs
                small = graph.conv(upstream, _spread(kernel), _SPREAD_WINDOW)
                return graph.reshape(small, node.shape)
        return node.with_inputs(inputs)

    return program.rewritten(replace)


def _conv(x: Value, kernel: Value) -> Value:
    terms, start = [], 0
    for piece in _pieces(x):
        own = graph.narrow(kernel, 2, start, start := start + piece.shape[3])
        if (small := _before_upsampling(piece)) is None:
            terms.append(graph.conv(piece, own, _WINDOW))
        else:
            size = x.shape[1], x.shape[2]
            terms.append(graph.conv_transpose(small, _spread(own), _SPREAD_WINDOW, size))
    return sum(terms[1:], terms[0])


def _spread(kernel: Value) -> Value:
    """What one small pixel adds to the 4×4 results around it."""
    taps, used = [[2, 2], [1, 2], [0, 1], [0, 0]], [[1, 0], [1, 1], [1, 1], [1, 0]]
    for axis in (0, 1):
        kernel = graph.resample(kernel, axis, taps, used)
    return graph.transpose(kernel, (0, 1, 3, 2))


def _absorbs(op: ConvOp, x: Value) -> bool:
    return _is_usual(op) and any(_before_upsampling(piece) is not None for piece in _pieces(x))


def _is_usual(op: ConvOp) -> bool:
    return (op.window, op.groups) == (_WINDOW, 1)


def _pieces(x: Value) -> tuple[Value, ...]:
    return x.inputs if x.op == Concat(3) else (x,)


def _before_upsampling(x: Value) -> Value | None:
    """The pictures of which `x` repeats each pixel."""
    if isinstance(x.op, Reshape) and isinstance((windows := x.inputs[0]).op, Broadcast):
        batch, height, width, channels = x.shape
        source, small = windows.inputs[0], (batch, height // 2, 1, width // 2, 1, channels)
        if windows.shape == _as_windows(x) and source.shape == small:
            return graph.reshape(source, (batch, height // 2, width // 2, channels))
    return None


def _pooled_gradient(node: Value) -> Value | None:
    """The input gradient, or the channels of one, whose 2×2 windows this node sums."""
    if node.op == Reduce("sum", (2, 4), True) and isinstance(node.inputs[0].op, Reshape):
        (x,) = (windows := node.inputs[0]).inputs
        op = x.inputs[0].op if isinstance(x.op, Slice) and x.op.axis == 3 else x.op
        if isinstance(op, ConvInputGradient) and _is_usual(op) and windows.shape == _as_windows(x):
            return x
    return None


def _as_windows(x: Value) -> Shape | None:
    """The shape that cuts pictures into 2×2 windows, if they are large enough to gain."""
    batch, height, width, channels = x.shape
    large = height * width >= 4 * _FEWEST_PIXELS
    return (batch, height // 2, 2, width // 2, 2, channels) if large else None
