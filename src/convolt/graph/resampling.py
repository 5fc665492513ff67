"""Resampling along one axis, and the resizing of pictures that is composed of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from convolt.graph.differentiation import composite
from convolt.graph.shapes import broadcast, checked_axis, reshape, resized
from convolt.graph.value import Array, DType, GraphError, Op, Shape, Value, require_float
from convolt.graph.value import format_shape as show
from convolt.graph.window import Pair

METHODS = "nearest", "bilinear", "bicubic"
MAX_SIDE = 2**20


@dataclass(frozen=True)
class Resample(Op):
    """A sparse matrix, applied along one axis. Its gradient is its transpose."""

    axis: int
    taps: int
    index_data: bytes
    weight_data: bytes

    @property
    def indices(self) -> Array:
        return np.frombuffer(self.index_data, np.int32).reshape(-1, self.taps)

    @property
    def weights(self) -> Array:
        return np.frombuffer(self.weight_data, np.float32).reshape(-1, self.taps)

    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        require_float("resample", *inputs)
        return resized(inputs[0].shape, self.axis, len(self.indices)), "float32"

    def gradient(self, result: Value, upstream: Value, index: int) -> Value:
        order = self.indices.argsort(axis=None, kind="stable")
        sources = self.indices.ravel()[order]
        taps = np.arange(len(order)) - np.searchsorted(sources, sources)
        shape = result.inputs[0].shape[self.axis], taps.max() + 1
        indices, weights = np.zeros(shape, int), np.zeros(shape)
        indices[sources, taps] = order // self.taps
        weights[sources, taps] = self.weights.ravel()[order]
        return resample(upstream, self.axis, indices, weights)


def resample(x: Value, axis: int, indices: ArrayLike, weights: ArrayLike | None = None) -> Value:
    """Along an axis, result `i` is the sum over `t` of `weights[i, t] * x[indices[i, t]]`.

    Without weights, a list of indices just picks.
    """
    axis, picks = checked_axis(x, axis), np.asarray(indices)
    factors = np.ones(picks.shape) if weights is None else np.asarray(weights)
    table = picks.size and picks.ndim in (1, 2) and picks.dtype.kind in "iu"
    if not (table and factors.shape == picks.shape):
        raise GraphError("resample takes a list or table of integers, and a weight for each")
    if not 0 <= picks.min() <= picks.max() < x.shape[axis]:
        raise GraphError(
            f"cannot take {picks.min()} to {picks.max()} of axis {axis} of {show(x.shape)}"
        )
    data = picks.astype(np.int32).tobytes(), factors.astype(np.float32).tobytes()
    return Resample(axis, picks[0].size, *data)(x)


def resize(x: Value, size: Pair, method: str = "nearest", *, align_corners: bool = False) -> Value:
    """Pictures at another height and width, as PyTorch's `interpolate` gives them."""
    if x.ndim != 4 or method not in METHODS or min(size) < 1:
        raise GraphError(f"cannot resize {show(x.shape)} to {size} by the method {method!r}")
    if x.shape[1:3] == size:
        return x
    if max(size) > MAX_SIDE:
        raise GraphError(f"cannot resize to {size}: the limit is {MAX_SIDE:,} pixels on a side")
    whole = not (size[0] % x.shape[1] or size[1] % x.shape[2] or align_corners)
    if whole and method == "nearest":
        result = repeated(x, (size[0] // x.shape[1], size[1] // x.shape[2]))
    else:
        result = x
        for axis in (2, 1):
            if (old := x.shape[axis]) != (new := size[axis - 1]):
                result = resample(result, axis, *_taps(old, new, method, align_corners))
    return composite(f"upsample_{method}", result, x) if whole and x.batched else result


def repeated(x: Value, size: Pair) -> Value:
    """Each pixel fills a window of this size. Loops read this in place, so it needs no memory."""
    batch, height, width, channels = x.shape
    x = reshape(x, (batch, height, 1, width, 1, channels))
    x = broadcast(x, (batch, height, size[0], width, size[1], channels))
    return reshape(x, (batch, height * size[0], width * size[1], channels))


def _taps(old: int, new: int, method: str, align_corners: bool) -> tuple[Array, Array | None]:
    """The pixels that each new one is made of, and their weights. The edge pixels repeat."""
    places = np.arange(new)[:, None]
    if method == "nearest":
        return places * old // new, None
    if align_corners:
        centres = places * (old - 1) / max(new - 1, 1)
    else:
        centres = (places + 0.5) * old / new - 0.5
    indices = np.floor(centres).astype(int) + ([0, 1] if method == "bilinear" else [-1, 0, 1, 2])
    distance = abs(indices - centres)
    if method == "bilinear":
        weights = 1 - distance
    else:  # Keys's cubic convolution, with a = -0.75.
        near, far = (
            np.polyval([1.25, -2.25, 0, 1], distance),
            np.polyval([-0.75, 3.75, -6, 3], distance),
        )
        weights = np.where(distance <= 1, near, far)
    return indices.clip(0, old - 1), weights
