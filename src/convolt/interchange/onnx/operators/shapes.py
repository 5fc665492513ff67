"""Operators that view, cut, join and repeat."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from convolt import nn
from convolt.graph import Array
from convolt.interchange.onnx.operators.pointwise import number
from convolt.interchange.onnx.steps import Step
from convolt.interchange.onnx.tensors import Operand, Tensor, aligned
from convolt.nn.arranging import Join, Pad, Repeat, Resample, Slice

MAX_RESAMPLED = 2**16


def integers(values: Any) -> list[int]:
    if isinstance(values, Tensor):
        raise ValueError("its sizes or indices depend on the input's values")
    return [int(x) for x in np.ravel(values)]


def places(count: int) -> Array:
    """0 to `count`, for a table of indices."""
    if not 0 < count <= MAX_RESAMPLED:
        raise ValueError(f"it gives an axis of {count:,} values, not of 1 to {MAX_RESAMPLED:,}")
    return np.arange(count)


def resampled(x: Tensor, axis: int, indices: Array, weights: Array | None = None) -> Tensor:
    """Along an axis, the values at these indices, or the weighted sum for each row of them."""
    first, count = int(indices.flat[0]), len(places(len(indices)))
    if weights is None and np.array_equal(indices, first + places(count)):
        return narrowed(x, axis, first, first + count)
    layout = x.layout_with([axis])
    rows = (
        tuple(map(tuple, y.reshape(count, -1).tolist()))
        for y in (indices, weights)
        if y is not None
    )
    layer = Resample(layout.index(axis) + 1, x.sizes[axis], *rows)
    return x.given(Step(layer, x.stored(layout)), layout)


def narrowed(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    if (start, stop) == (0, x.sizes[axis]):
        return x
    layout = x.layout_with([axis])
    return x.given(Step(Slice(layout.index(axis) + 1, start, stop), x.stored(layout)), layout)


def shape(x: Operand, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


def reshape(x: Tensor, wanted: Array, *, allowzero: int = 0) -> Tensor:
    sizes = [size or (0 if allowzero else x.shape[i]) for i, size in enumerate(integers(wanted))]
    rest = math.prod(x.shape) // max(abs(math.prod(sizes)), 1)
    return x.reshaped([rest if size == -1 else size for size in sizes])


def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshaped([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


def squeeze(x: Tensor, axes: Any = None) -> Tensor:
    if axes is None:
        return x.reshaped([size for size in x.shape if size > 1])
    return x.reshaped(np.delete(x.shape, integers(axes)).tolist())


def unsqueeze(x: Tensor, axes: Any) -> Tensor:
    return x.reshaped(np.expand_dims(np.broadcast_to(0, x.shape), integers(axes)).shape)


def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return x.transposed(range(x.ndim)[::-1] if perm is None else perm)


def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (count, _, height, width), side = x.shape, blocksize
    if mode == "DCR":
        x = reshape(x, np.array([count, side, side, -1, height, width]))
        x = x.transposed([0, 3, 4, 1, 5, 2])
    else:
        x = reshape(x, np.array([count, -1, side, side, height, width]))
        x = x.transposed([0, 1, 4, 2, 5, 3])
    return reshape(x, np.array([count, -1, height * side, width * side]))


def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (count, channels, height, width), side = x.shape, blocksize
    x = x.reshaped([count, channels, height // side, side, width // side, side])
    x = x.transposed([0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return x.reshaped([count, channels * side * side, height // side, width // side])


def concat(*operands: Operand, axis: int) -> Tensor:
    tensors = aligned([x for x in operands if 0 not in x.shape])
    leader = max(tensors, key=lambda x: math.prod(x.sizes))
    if len(tensors) == 1:
        return leader
    layout = leader.layout_with([axis := leader.axis(axis)])
    layer = nn.Concatenate() if layout[-1] == axis else Join(layout.index(axis) + 1)
    return leader.given(Step(layer, *(x.stored(layout) for x in tensors)), layout)


def split(x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int = 0) -> list[Tensor]:
    size = x.sizes[axis := x.axis(axis)]
    lengths = [-(-size // num_outputs)] * num_outputs if split is None else integers(split)
    stops = [min(stop, size) for stop in itertools.accumulate(lengths, initial=0)]
    return [narrowed(x, axis, *bounds) for bounds in itertools.pairwise(stops)]


def slice_(x: Tensor, starts: Array, ends: Array, axes: Any = None, steps: Any = None) -> Tensor:
    count = len(integers(starts))
    settings = (
        starts,
        ends,
        range(count) if axes is None else axes,
        [1] * count if steps is None else steps,
    )
    for start, end, axis, step in zip(*map(integers, settings), strict=True):
        whole = range(x.shape[axis])
        kept = whole[max(start, -len(whole)) : end : step]
        if kept != whole and step == 1:
            x = narrowed(x, x.axis(axis), kept.start, kept.stop)
        elif kept != whole:
            x = resampled(x, x.axis(axis), kept.start + step * places(len(kept)))
    return x


def gather(x: Tensor, indices: Array, *, axis: int = 0) -> Tensor:
    size, chosen = x.sizes[axis := x.axis(axis)], np.array(integers(indices))
    picked = resampled(x, axis, np.where(chosen < 0, chosen + size, chosen))
    return picked.reshaped([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


def expand(x: Tensor, wanted: Array) -> Tensor:
    full = np.broadcast_shapes(x.shape, tuple(integers(wanted)))
    x = x.widened(len(full))
    grown = [x.axis(axis) for axis, size in enumerate(full) if size != x.shape[axis]]
    if not grown:
        return x
    layout = x.layout_with(grown)
    step = x.stored(layout)
    pairs = zip(layout, step.sizes, strict=True)
    sizes = tuple(full[axis] if axis in grown else size for axis, size in pairs)
    return x.given(Step(Repeat(sizes), step), layout)


def tile(x: Tensor, repeats: Array) -> Tensor:
    pairs = list(zip(integers(repeats), x.shape, strict=True))
    apart = x.reshaped([size for _, own in pairs for size in (1, own)])
    return expand(apart, np.ravel(pairs)).reshaped([times * size for times, size in pairs])


def pad(
    x: Tensor, pads: Array, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Tensor:
    listed = range(x.ndim) if axes is None else integers(axes)
    borders = {}
    for axis, (before, after) in zip(
        listed, np.reshape(integers(pads), (2, -1)).T.tolist(), strict=True
    ):
        if before or after:
            axis = x.axis(axis)
            x = narrowed(x, axis, max(-before, 0), x.sizes[axis] - max(-after, 0))
            borders[axis] = max(before, 0), max(after, 0)
    borders = {axis: border for axis, border in borders.items() if any(border)}
    if mode != "constant":
        rule: Any = {"reflect": "reflect", "edge": "edge", "wrap": "wrap"}[mode]
        for axis, border in borders.items():
            places(x.sizes[axis] + sum(border))
            x = resampled(x, axis, np.pad(places(x.sizes[axis]), border, rule))
    elif borders:
        layout = x.layout_with(borders)
        padding = tuple((0, 0) if axis is None else borders.get(axis, (0, 0)) for axis in layout)
        layer = Pad(padding, 0.0 if value is None else number(value))
        x = x.given(Step(layer, x.stored(layout)), layout)
    return x
