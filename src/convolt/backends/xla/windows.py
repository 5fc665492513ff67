"""Convolution, pooling and their gradients, in forms that XLA runs well."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from convolt.graph import Window

_MOST_UNROLLED_TAPS = 25


def conv(x: Array, kernel: Array, window: Window, groups: int, precision: lax.Precision) -> Array:
    rows, (left, right) = window.padding
    winograd = (window.size, window.stride, window.dilation) == ((5, 5), (1, 1), (1, 1))
    if winograd and kernel.shape[2] > 1 and precision == lax.Precision.HIGHEST:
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


def pool(x: Array, function: str, window: Window) -> Array:
    start, combine = (-np.inf, lax.max) if function == "max" else (0.0, lax.add)
    size, stride = (1, *window.size, 1), (1, *window.stride, 1)
    result: Array = lax.reduce_window(x, start, combine, size, stride, _padding(window))
    return result


def pool_gradient(x: Array, upstream: Array, function: str, window: Window) -> Array:
    if function == "max" and math.prod(window.size) <= _MOST_UNROLLED_TAPS:
        return _sent_to_winners(upstream, _first_maximum(x, window), window, x.shape)
    gradient: Array = jax.vjp(lambda x: pool(x, function, window), x)[1](upstream)[0]
    return gradient


def _padding(window: Window) -> tuple[tuple[int, int], ...]:
    return (0, 0), *window.padding, (0, 0)


def _first_maximum(x: Array, window: Window) -> Array:
    """For each window, the number of the tap that wins."""
    x = jnp.pad(x, _padding(window), constant_values=-np.inf)
    height, width = (x.shape[axis + 1] - window.size[axis] + 1 for axis in (0, 1))
    best, *others = (
        lax.slice(
            x, (0, i, j, 0), (len(x), i + height, j + width, x.shape[3]), (1, *window.stride, 1)
        )
        for i, j in np.ndindex(window.size)
    )
    winners = jnp.zeros(best.shape, jnp.uint8)
    for number, tap in enumerate(others, 1):
        winners = jnp.where(tap > best, number, winners)
        best = jnp.maximum(tap, best)
    return winners


def _sent_to_winners(
    upstream: Array, winners: Array, window: Window, shape: tuple[int, ...]
) -> Array:
    """Each pixel collects from the windows that it won: unlike a scatter, this fuses.

    The picture is cut into cells of one stride, and each window reaches over a few cells.
    """
    (down, across), size = window.stride, window.size
    tall, wide = math.ceil(size[0] / down), math.ceil(size[1] / across)
    taps = np.full((tall * down, wide * across), _MOST_UNROLLED_TAPS, np.uint8)
    taps[: size[0], : size[1]] = np.arange(math.prod(size)).reshape(size)
    cells = jnp.zeros((), upstream.dtype)
    for i, j in np.ndindex(tall, wide):
        own = taps.reshape(tall, down, wide, across)[i, :, j].reshape(down, 1, across, 1)
        won = jnp.where(winners[:, :, None, :, None] == own, upstream[:, :, None, :, None], 0)
        cells += jnp.pad(
            won, [(0, 0), (i, tall - 1 - i), (0, 0), (j, wide - 1 - j), (0, 0), (0, 0)]
        )
    covered = cells.reshape(shape[0], cells.shape[1] * down, -1, shape[3])
    edges = [
        (-before, shape[axis] + before - covered.shape[axis], 0)
        for axis, (before, _) in enumerate(_padding(window))
    ]
    return lax.pad(covered, np.float32(0), edges)
