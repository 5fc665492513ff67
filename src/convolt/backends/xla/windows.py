"""Convolution, pooling and their gradients, in forms that XLA runs well."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from convolt.graph import Window

_MOST_UNROLLED_TAPS = 25
_NO_TAP = _MOST_UNROLLED_TAPS
_FEW_CHANNELS = 4


def conv(x: Array, kernel: Array, window: Window, groups: int, precision: lax.Precision) -> Array:
    tensor_cores = precision != lax.Precision.HIGHEST
    thin = x.shape[3] <= _FEW_CHANNELS and groups == 1 and window.dilation == (1, 1)
    if tensor_cores and thin and min(window.size) >= max(window.stride) > 1:
        x, kernel, window = _without_stride(x, kernel, window)
    rows, (left, right) = window.padding
    winograd = (window.size, window.stride, window.dilation) == ((5, 5), (1, 1), (1, 1))
    if winograd and kernel.shape[2] > 1 and not tensor_cores:
        # cuDNN's Winograd for 5×5 keeps only two or three digits. A column of zeros rules it out.
        kernel = lax.pad(kernel, np.float32(0), [(0, 0, 0), (0, 1, 0), (0, 0, 0), (0, 0, 0)])
        right += 1
    return lax.conv_general_dilated(
        x,
        kernel,
        window.stride,
        (rows, (left, right)),
        rhs_dilation=window.dilation,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
        precision=precision,
    )


def _without_stride(x: Array, kernel: Array, window: Window) -> tuple[Array, Array, Window]:
    """The same convolution, with each cell of one stride as one pixel of many channels.

    Tensor cores need the channels: they take a 7×7 window over colours twice as fast this way.
    """
    (down, across), (tall, wide) = window.stride, _cells_reached(window)

    def folded(x: Array, top: int, left: int, rows: int, columns: int) -> Array:
        x = _framed(x, (0, top, left, 0), (len(x), rows * down, columns * across, _FEW_CHANNELS))
        cells = x.reshape(len(x), rows, down, columns, across, -1).swapaxes(2, 3)
        return cells.reshape(len(x), rows, columns, -1)

    (top, _), (left, _) = window.padding
    height, width = (window.positions(axis, x.shape[axis + 1]) for axis in (0, 1))
    filters = folded(jnp.moveaxis(kernel, 3, 0), 0, 0, tall, wide)
    x = folded(x, top, left, height + tall - 1, width + wide - 1)
    return x, jnp.moveaxis(filters, 0, 3), Window((tall, wide))


def pool(x: Array, function: str, window: Window) -> Array:
    if _is_unrolled(function, window):
        return _first_maximum(x, window)[0]
    start, combine = (-np.inf, lax.max) if function == "max" else (0.0, lax.add)
    size, stride = (1, *window.size, 1), (1, *window.stride, 1)
    padding = (0, 0), *window.padding, (0, 0)
    result: Array = lax.reduce_window(x, start, combine, size, stride, padding)
    return result


def pool_gradient(
    x: Array, upstream: Array, function: str, window: Window, storage: DTypeLike
) -> Array:
    """Each pixel collects from the windows that it won: unlike a scatter, this fuses."""
    if not _is_unrolled(function, window):
        gradient: Array = jax.vjp(lambda x: pool(x, function, window), x)[1](upstream)[0]
        return gradient
    winners = _first_maximum(x, window)[1]
    if window.size == window.stride:
        return _from_own_window(upstream, winners, window, x.shape)
    return stored(_from_all_windows(stored(upstream, storage), winners, window, x.shape), storage)


def stored(x: Array, dtype: DTypeLike | None = None) -> Array:
    """`x`, computed once and kept in memory, perhaps in a narrower type."""
    kept: Array = lax.optimization_barrier(x.astype(dtype or x.dtype))
    return kept.astype(x.dtype)


def equal_parts(count: int, most: int) -> int:
    """Into how many equal parts `count` can be cut, with no more than `most`."""
    return max((parts for parts in range(2, most + 1) if count % parts == 0), default=1)


def _is_unrolled(function: str, window: Window) -> bool:
    return function == "max" and math.prod(window.size) <= _MOST_UNROLLED_TAPS


def _cells_reached(window: Window) -> tuple[int, int]:
    """Over how many strides a window reaches, down and across."""
    return -(-window.size[0] // window.stride[0]), -(-window.size[1] // window.stride[1])


def _framed(x: Array, before: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """`x` after so many zeros along each axis, and then filled up or cut to the shape."""
    edges = [(n, new - old - n, 0) for n, new, old in zip(before, shape, x.shape, strict=True)]
    return lax.pad(x, np.zeros((), x.dtype), edges)


def pixels_at(x: Array, numbers: Array) -> Array:
    """Unlike padded slices, this has no branches, so that a GPU loads several channels at once."""
    return x.reshape(len(x), -1, x.shape[3]).take(numbers, 1, mode="clip")


def numbered(rows: Array, columns: Array, size: tuple[int, ...], outside: int) -> Array:
    """For each pair of an entry of `rows` and one of `columns`, those pixels' numbers in a grid."""
    rows, columns = rows[:, None, :, None], columns[:, None]
    inside = (rows >= 0) & (rows < size[0]) & (columns >= 0) & (columns < size[1])
    numbers = jnp.where(inside, rows * size[1] + columns, outside)
    return stored(numbers.reshape(-1, *numbers.shape[2:]))


def _taps(x: Array, window: Window) -> list[Array]:
    """For each place in the window, what all windows see there."""
    if window.padding == ((0, 0), (0, 0)):
        height, width = (x.shape[axis + 1] - window.size[axis] + 1 for axis in (0, 1))
        strides = (1, *window.stride, 1)
        return [
            lax.slice(x, (0, i, j, 0), (len(x), i + height, j + width, x.shape[3]), strides)
            for i, j in np.ndindex(window.size)
        ]
    rows, columns = (
        jnp.arange(window.positions(axis, x.shape[axis + 1])) * window.stride[axis]
        + (jnp.arange(window.size[axis])[:, None] - window.padding[axis][0])
        for axis in (0, 1)
    )
    numbers = numbered(rows, columns, x.shape[1:3], -1)
    return [jnp.where(tap[..., None] < 0, -np.inf, pixels_at(x, tap)) for tap in numbers]


def _first_maximum(x: Array, window: Window) -> tuple[Array, Array]:
    """For each window, the maximum and the number of the tap that wins."""
    best, *others = _taps(x, window)
    winners = jnp.zeros(best.shape, jnp.uint8)
    for number, tap in enumerate(others, 1):
        winners = jnp.where(tap > best, number, winners)
        best = jnp.maximum(tap, best)
    return best, winners


def _from_own_window(
    upstream: Array, winners: Array, window: Window, shape: tuple[int, ...]
) -> Array:
    (down, across), ((top, _), (left, _)) = window.size, window.padding
    taps = np.arange(down * across, dtype=np.uint8).reshape(down, 1, across, 1)
    won = jnp.where(winners[:, :, None, :, None] == taps, upstream[:, :, None, :, None], 0)
    covered = won.reshape(shape[0], won.shape[1] * down, -1, shape[3])
    return _framed(covered, (0, -top, -left, 0), shape)


def _from_all_windows(
    upstream: Array, winners: Array, window: Window, shape: tuple[int, ...]
) -> Array:
    def covering(axis: int) -> tuple[Array, Array]:
        """The windows that may cover each pixel, and the pixel's place in them."""
        pixels, stride = jnp.arange(shape[axis + 1]) + window.padding[axis][0], window.stride[axis]
        numbers = pixels // stride - jnp.arange(_cells_reached(window)[axis])[:, None]
        exists = (numbers >= 0) & (numbers < upstream.shape[axis + 1])
        return numbers, jnp.where(exists, pixels - numbers * stride, -1)

    (rows, tap_rows), (columns, tap_columns) = covering(0), covering(1)
    numbers = numbered(rows, columns, upstream.shape[1:3], 0)
    taps = numbered(tap_rows, tap_columns, window.size, _NO_TAP).astype(jnp.uint8)
    gradient = jnp.zeros(shape, upstream.dtype)
    for number, tap in zip(numbers, taps[..., None], strict=True):
        gradient += jnp.where(pixels_at(winners, number) == tap, pixels_at(upstream, number), 0)
    return gradient
