"""Convolution and pooling, in one or two dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convolt import nn
from convolt.graph import Array, Window
from convolt.interchange.onnx.operators.pointwise import scaled
from convolt.interchange.onnx.operators.products import weights_of
from convolt.interchange.onnx.operators.shapes import pad, places
from convolt.interchange.onnx.steps import Step
from convolt.interchange.onnx.tensors import Layout, Tensor


def conv(x: Tensor, kernel: Array, bias: Any = None, *, group: int = 1, **geometry: Any) -> Tensor:
    if x.ndim == 5 and not isinstance(kernel, Tensor) and 1 in kernel.shape[2:]:
        return _conv_of_slices(x, kernel, bias, group, **geometry)
    layout, weights = _pictures(x), _weights(kernel, bias)
    geometry["kernel_shape"] = kernel.shape[2:]
    window = _window(x, **geometry)
    filters, biased = len(kernel), bias is not None
    if window == Window((1, 1)) and group == 1 and math.prod(x.sizes[2:]) == 1:
        weights["kernel"] = weights["kernel"][0, 0]  # As in a squeeze-and-excite block.
        return x.given(Step(nn.Dense(filters, bias=biased), x.stored([1]), **weights), [1])
    layer = nn.Conv(
        filters, **_settings(window), dilation=window.dilation, groups=group, bias=biased
    )
    return x.given(Step(layer, x.stored(layout), **weights), layout)


def _conv_of_slices(
    x: Tensor,
    kernel: Array,
    bias: Any,
    group: int,
    *,
    strides: Sequence[int] = (1, 1, 1),
    dilations: Sequence[int] = (1, 1, 1),
    pads: Sequence[int] = (0,) * 6,
    **others: Any,
) -> Tensor:
    """In a volume, a flat kernel sees each slice alone. Interleaved, they make one wide picture."""
    flat = kernel.shape[2:].index(1)
    down, across = (axis for axis in range(3) if axis != flat)
    if max(strides[flat], strides[across]) > 1 or pads[flat] or pads[flat + 3]:
        raise ValueError("it works in 3 dimensions, and not in 1 or 2")
    order = [0, 1, 2 + down, 2 + across, 2 + flat]
    *outer, width, slices = (x := x.transposed(order)).shape
    geometry = others | {
        "strides": (strides[down], 1),
        "dilations": (dilations[down], dilations[across] * slices),
        "pads": (pads[down], pads[across] * slices, pads[down + 3], pads[across + 3] * slices),
    }
    if others.get("auto_pad", "").startswith("SAME"):
        raise ValueError("in 3 dimensions, it takes no auto_pad")
    wide = x.reshaped([*outer, width * slices])
    y = conv(wide, kernel.squeeze(2 + flat), bias, group=group, **geometry)
    apart = y.reshaped([*y.shape[:3], y.shape[3] // slices, slices])
    return apart.transposed(np.argsort(order).tolist())


def conv_transpose(
    x: Tensor,
    kernel: Array,
    bias: Any = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (0, 0),
    output_shape: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    **geometry: Any,
) -> Tensor:
    layout, weights = _pictures(x), _weights(kernel, bias)
    geometry["kernel_shape"] = kernel.shape[2:]
    window = _window(x, **geometry)
    sides, extra = _pair(x.sizes[2:], 1), _pair(output_padding, 0)
    padding = list(window.padding)
    for axis in (0, 1) if output_shape or auto_pad.startswith("SAME") else ():
        full = (sides[axis] - 1) * window.stride[axis] + window.span(axis) + extra[axis]
        wanted = _pair(output_shape, 1)[axis] if output_shape else sides[axis] * window.stride[axis]
        padding[axis] = _halves(max(full - wanted, 0), auto_pad)
        extra = (*extra[:axis], extra[axis] + max(wanted - full, 0), *extra[axis + 1 :])
    layer = nn.ConvTranspose(
        kernel.shape[1] * group,
        **_settings(replace(window, padding=(padding[0], padding[1]))),
        output_padding=extra,
        dilation=window.dilation,
        groups=group,
        bias=bias is not None,
    )
    return x.given(Step(layer, x.stored(layout), **weights), layout)


def max_pool(x: Tensor, *, ceil_mode: int = 0, storage_order: int = 0, **geometry: Any) -> Tensor:
    window = _window(x, **geometry)
    return _pooled(nn.MaxPool, x, _rounded_up(x, window) if ceil_mode else window, -math.inf)


def average_pool(
    x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **geometry: Any
) -> Tensor:
    """The layer divides by the whole window. A fixed factor mends the windows that count less."""
    stated = _window(x, **geometry)
    window = _rounded_up(x, stated) if ceil_mode else stated
    result = _pooled(nn.AvgPool, x, window, 0.0)
    for axis, side in list(enumerate(_pair(x.sizes[2:], 1)))[4 - x.ndim :]:
        before, after = stated.padding[axis] if count_include_pad else (0, 0)
        starts = (
            places(window.positions(axis, side)) * window.stride[axis] - window.padding[axis][0]
        )
        counted = np.minimum(starts + window.size[axis], side + after) - starts.clip(-before)
        if (counted != window.size[axis]).any():
            factors = window.size[axis] / counted.reshape(-1, *[1] * (1 - axis))
            result = scaled(result, factors, fixed=True)
    return result


def _pooled(kind: type[nn.MaxPool | nn.AvgPool], x: Tensor, window: Window, fill: float) -> Tensor:
    layout, settings = _pictures(x), _settings(window)
    if window.dilation != (1, 1):
        raise ValueError("pooling takes no dilation")
    if (np.max(window.padding, axis=1) >= window.size).any():  # More than a pooling layer takes.
        borders = np.transpose(window.padding[4 - x.ndim :])
        x, settings["padding"] = pad(x, borders, fill, range(2, x.ndim)), 0
    if window == Window((1, 1)):
        return x
    return x.given(Step(kind(**settings), x.stored(layout)), layout)


def _pictures(x: Tensor) -> Layout:
    """Channels last. A line is a picture of one row."""
    if x.ndim not in (3, 4):
        raise ValueError(f"it works in {x.ndim - 2} dimensions, and not in 1 or 2")
    if x.sizes[0] > 1:
        raise ValueError("it takes several pictures for each sample")
    return [x.axis(2) if x.ndim == 4 else None, x.axis(-1), x.axis(1)]


def _weights(kernel: Array, bias: Array | None) -> dict[str, Array]:
    weights = weights_of(kernel=kernel, bias=bias)
    kernel = kernel.reshape(*kernel.shape[:2], *_pair(kernel.shape[2:], 1))
    return weights | {"kernel": kernel.transpose(2, 3, 1, 0)}


def _window(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0),
    auto_pad: str = "NOTSET",
) -> Window:
    _pictures(x)
    size, stride, dilation = (_pair(values, 1) for values in (kernel_shape, strides, dilations))
    if auto_pad.startswith("SAME"):
        same = Window.over(_pair(x.sizes[2:], 1), size, stride, dilation, "same")
        down, across = (_halves(sum(both), auto_pad) for both in same.padding)
    else:
        half = len(pads) // 2
        down, across = zip(_pair(pads[:half], 0), _pair(pads[half:], 0), strict=True)
    return Window(size, stride, dilation, (down, across))


def _rounded_up(x: Tensor, window: Window) -> Window:
    """With the padding that one more place needs, if pixels are left over for it to start on."""
    padding = []
    for axis, side in enumerate(_pair(x.sizes[2:], 1)):
        (before, after), stride = window.padding[axis], window.stride[axis]
        unread = window.unread(axis, side)
        starts_inside = window.positions(axis, side) * stride < before + side
        padding.append((before, after + (stride - unread if unread and starts_inside else 0)))
    return replace(window, padding=(padding[0], padding[1]))


def _settings(window: Window) -> dict[str, Any]:
    before, after = zip(*window.padding, strict=True)
    padding = before if before == after else window.padding
    return {"size": window.size, "stride": window.stride, "padding": padding}


def _pair(values: Sequence[int], missing: int) -> Any:
    return (missing, *values)[-2:]


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before
