"""Where a file's conventions become Convolt's: channels last going in, raw scores coming out."""

from __future__ import annotations

import re
from collections.abc import Sequence

import onnx

from convolt import nn
from convolt.graph import Shape
from convolt.interchange.onnx.steps import Start, Step
from convolt.interchange.onnx.tensors import Batch, Tensor
from convolt.nn.activations import is_rectifier
from convolt.nn.arithmetic import Elementwise, MatrixProduct, Reduction, Softmax
from convolt.nn.inputs import sample_shape

LAYOUTS = {"nchw": (2, 3, 1), "nhwc": (1, 2, 3)}
"""The file's axes of height, width and channels."""
_ON_PICTURES = r"Conv.*|.*Pool"
_KEEP_AXES = "Add|Cast|Clip|Concat|Div|Gather|Identity|Mul|Pad|Resize|Slice|Split|Sub"
_MOST_CHANNELS = 4
_FEWEST_FEATURES = 64


def entrance(
    info: onnx.ValueInfoProto,
    nodes: Sequence[onnx.NodeProto],
    shape: Shape | None,
    layout: str | None,
) -> Tensor:
    """An input of the file, as a view of Convolt's. `shape` may leave out the channels."""
    kind, name = info.type.tensor_type, info.name[:200]
    if kind.elem_type != onnx.TensorProto.FLOAT:
        found = onnx.TensorProto.DataType.Name(kind.elem_type)
        raise ValueError(f"its input {name!r} is of the type {found}, and not FLOAT")
    sizes = [max(x.dim_value, 0) for x in kind.shape.dim]
    if not 2 <= len(sizes) <= 4:
        raise ValueError(
            f"its input {name!r} has {len(sizes)} axes, and not a batch and 1 to 3 more"
        )
    axes = (
        LAYOUTS[layout or _layout(info.name, sizes, nodes)]
        if len(sizes) == 4
        else range(1, len(sizes))
    )
    own = [sizes[axis] for axis in axes]
    own[: len(shape or ())] = shape or ()
    if len(own) != len(axes) or not all(own):
        stated = "×".join(str(sizes[axis] or "?") for axis in axes)
        raise ValueError(f"its input is {stated}: give the size with input_shape=(...) or --size")
    start = Start(sample_shape("input_shape", own))
    return Tensor.of(start, axes, len(sizes), Batch(sizes[0] or 1))


def _layout(name: str, sizes: Sequence[int], nodes: Sequence[onnx.NodeProto]) -> str:
    """By the axis that the first convolution takes for channels, or else by which one is short."""
    orders = {name: [0, 1, 2, 3]}
    for node in nodes:
        if order := next((orders[x] for x in node.input if x in orders), None):
            if re.fullmatch(_ON_PICTURES, node.op_type) and order[1] in (1, 3):
                return "nchw" if order[1] == 1 else "nhwc"
            if node.op_type == "Transpose" and node.attribute and len(node.attribute[0].ints) == 4:
                orders[node.output[0]] = [order[axis] for axis in node.attribute[0].ints]
            elif re.fullmatch(_KEEP_AXES, node.op_type):
                orders.update(dict.fromkeys(node.output, order))
    short = [layout for layout, axes in LAYOUTS.items() if 0 < sizes[axes[2]] <= _MOST_CHANNELS]
    if len(short) != 1:
        raise ValueError('its channels could be first or last: pass layout="nchw" or layout="nhwc"')
    return short[0]


def exit_of(x: Tensor, channels_first: bool) -> Step:
    """An output. Pictures are taken to be laid out as they lie or, failing that, as the input."""
    if x.sizes[0] > 1 or x.ndim == 1:  # The file has dropped the axis of its batch of one.
        return x.stored(range(x.ndim))
    if x.ndim != 4:
        return x.stored(range(1, x.ndim))
    layouts = list(LAYOUTS.values())[:: 1 if channels_first else -1]
    lying = [axes for axes in layouts if tuple(x.sizes[axis] for axis in axes) == x.step.sizes]
    return x.stored(next((axes for axes in lying if x.lies_in(axes)), layouts[0]))


def without_probabilities(end: Step, scores: bool | None) -> tuple[Step, str | None]:
    """The output before a last softmax or sigmoid, which the task applies, and a loss to match."""
    if scores is False:
        return end, None
    last = end.unshaped
    if last.layer == Softmax() and last.shape[-1] == end.shape[-1]:
        return last.sources[0].reshaped(end.sizes), None
    if last.layer == nn.Activation("sigmoid"):
        return last.sources[0].reshaped(end.sizes), "binary_cross_entropy"
    if scores is None and _gives_features(end):
        return Step(nn.NoHead(), end), "mean_squared_error"
    if not _follows_softmax(end):
        return end, None
    if scores:  # The softmax of their logarithms gives probabilities back.
        return Step(Elementwise("log"), Step(Elementwise("maximum", numbers=(1e-30,)), end)), None
    return end, "mean_squared_error"


def _gives_features(end: Step) -> bool:
    """Whether it is a backbone's output, to which a head must be added.

    Scores come straight from a product, or else from a convolution, a ReLU and a pool (SqueezeNet).
    """
    last, pooled = end.unshaped, False
    while isinstance(last.layer, nn.GlobalAvgPool | nn.GlobalMaxPool | nn.AvgPool | Reduction):
        last, pooled = last.sources[0].unshaped, True
    if len(end.sizes) > 1 or end.sizes[0] < _FEWEST_FEATURES or not end.learned:
        return False
    if isinstance(last.layer, nn.Activation):
        is_convolution = isinstance(last.sources[0].layer, nn.Conv)
        squeezed = pooled and is_convolution and last.layer == nn.Activation("relu")
        return is_rectifier(last.layer.function) and not squeezed
    return isinstance(last.layer, nn.LayerNorm) or (pooled and len(last.sources) > 1)


def _follows_softmax(end: Step) -> bool:
    """Whether probabilities are worked on further, as when those of several views are averaged."""
    seen, pending = {end}, [end]
    while pending:
        step = pending.pop()
        if step.layer == Softmax():
            return True
        if not isinstance(step.layer, nn.Conv | nn.Dense | MatrixProduct):
            pending += (new := set(step.sources) - seen)
            seen |= new
    return False
