"""Operators that sum along axes: reductions, softmax and the normalisations."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from convolt import nn
from convolt.graph import Array
from convolt.interchange.onnx.operators.pointwise import divide, function, multiply, power, scaled
from convolt.interchange.onnx.operators.products import weights_of
from convolt.interchange.onnx.operators.shapes import flatten, integers, places, resampled
from convolt.interchange.onnx.steps import Step
from convolt.interchange.onnx.tensors import Run, Tensor
from convolt.nn.arithmetic import Reduction, Softmax

_GLOBAL_POOLS = {"mean": nn.GlobalAvgPool, "max": nn.GlobalMaxPool}
_TINY = np.array(1e-36)


def reduce(
    name: str, x: Tensor, axes: Any = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    listed = integers(() if axes is None else axes) or range(0 if noop_with_empty_axes else x.ndim)
    chosen, layout = sorted({x.axis(axis) for axis in listed}), x.layout
    along = tuple(place for place, axis in enumerate(layout, 1) if axis in chosen)
    if name in _GLOBAL_POOLS and len(layout) == 3 and along == (1, 2):
        x = x.given(Step(_GLOBAL_POOLS[name](), x.stored(layout)), layout[2:])
    elif along:
        x = x.given(Step(Reduction(name, along), x.stored(layout)), layout)
    return x if keepdims else x.reshaped(np.delete(x.shape, chosen).tolist())


def global_pool(name: str, x: Tensor) -> Tensor:
    return reduce(name, x, range(2, x.ndim), noop_with_empty_axes=1)


def reduce_min(x: Tensor, *axes: Any, **options: Any) -> Tensor:
    return scaled(reduce("max", scaled(x, -1.0), *axes, **options), -1.0)


def reduce_l1(x: Tensor, *axes: Any, **options: Any) -> Tensor:
    return reduce("sum", function("abs", x), *axes, **options)


def sum_of_squares(x: Tensor, *axes: Any, **options: Any) -> Tensor:
    return reduce("sum", multiply(x, x), *axes, **options)


def reduce_l2(x: Tensor, *axes: Any, **options: Any) -> Tensor:
    """The root is kept off zero, where its slope is infinite."""
    return function("sqrt", function("maximum", sum_of_squares(x, *axes, **options), _TINY))


def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    length = {1: reduce_l1, 2: reduce_l2}[p](x, [axis])
    return divide(x, function("maximum", length, _TINY))


def softmax(x: Tensor, *, axis: int = -1, log: bool = False) -> Tensor:
    layout = x.layout_ending(x.axis(axis))
    return x.given(Step(Softmax(log=log), x.stored(layout)), layout)


def flat_softmax(x: Tensor, *, axis: int = 1, log: bool = False) -> Tensor:
    """Before opset 13, a softmax runs over all the axes from `axis` on."""
    if math.prod(x.shape[axis:]) == x.shape[axis]:
        return softmax(x, axis=axis, log=log)
    return softmax(flatten(x, axis=axis), log=log).reshaped(x.shape)


def batch_norm(
    x: Tensor,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Tensor:
    """The file's momentum is left aside: Keras's 0.999 would never adapt in a short fine-tuning."""
    if training_mode:
        raise ValueError("it is in training mode")
    weights = weights_of(scale=scale, offset=offset, mean=mean, variance=variance)
    layout = x.layout_ending(x.axis(1))
    return x.given(Step(nn.BatchNorm(eps=_brief(epsilon)), x.stored(layout), **weights), layout)


def layer_norm(
    x: Tensor, scale: Array, offset: Any = None, *, axis: int = -1, epsilon: float = 1e-5, **_: Any
) -> Tensor:
    terms = weights_of(scale=scale, offset=offset)
    rows = x.reshaped([*x.shape[:axis], math.prod(x.shape[axis:])])
    layout, ones = rows.layout_ending(rows.axis(-1)), np.ones(rows.shape[-1])
    step = Step(nn.LayerNorm(eps=_brief(epsilon)), rows.stored(layout), scale=ones, offset=0 * ones)
    return scaled(rows.given(step, layout).reshaped(x.shape), *terms.values())


def group_norm(
    x: Tensor, scale: Array, offset: Array, *, num_groups: int, epsilon: float = 1e-5, **_: Any
) -> Tensor:
    """Before opset 21, the weights are for each group, and not for each channel."""
    weights_of(scale=scale, offset=offset)
    count, channels, *sides = x.shape
    groups = x.reshaped([count, num_groups, channels // num_groups, *sides])
    plain = instance_norm(groups, np.ones(num_groups), np.zeros(num_groups), epsilon=epsilon)
    terms = (
        np.repeat(y, channels // len(y)).reshape(-1, *[1] * len(sides)) for y in (scale, offset)
    )
    return scaled(plain.reshaped(x.shape), *terms)


def instance_norm(x: Tensor, scale: Array, offset: Array, *, epsilon: float = 1e-5) -> Tensor:
    """PyTorch writes a group norm as this, on a view whose channels are the groups."""
    terms, groups = weights_of(scale=scale, offset=offset), x.sizes[x.axis(1)]
    if x.sizes[0] > 1:
        merged = x.reshaped([1, x.shape[0] * groups, *x.shape[2:]])
        copies = {name: np.tile(term, x.shape[0]) for name, term in terms.items()}
        return instance_norm(merged, **copies, epsilon=epsilon).reshaped(x.shape)
    if (groups > 1 and x.axes[1] != (Run(groups, x.step.shape[-1] // groups),)) or x.step.shape[
        -1
    ] % groups:
        layout = x.layout_ending(1)
        x = x.given(x.stored(layout), layout)
    weights = {name: np.repeat(y, x.step.shape[-1] // groups) for name, y in terms.items()}
    return x.viewing(Step(nn.GroupNorm(groups, eps=_brief(epsilon)), x.step, **weights))


def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    channels = x.sizes[x.axis(1)]
    places(channels * size)
    near = places(channels)[:, None] + places(size) - (size - 1) // 2
    inside = near.clip(0, channels - 1)
    sums = resampled(multiply(x, x), 1, inside, (near == inside) * alpha / size)
    return multiply(x, power(scaled(sums, offset=bias), np.array(-beta)))


def _brief(number: float) -> float:
    """The shortest decimal of a float32, so that a summary shows 1e-05."""
    return float(str(np.float32(number)))
