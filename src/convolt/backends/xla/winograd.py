"""3×3 convolutions in float32 with a quarter of the multiplications: Winograd's F(4×4, 3×3).

Without tensor cores, multiplications are what takes the time. A picture is cut into tiles, each
becomes 36 planes, and each plane is one matrix product over the channels. The transforms are
matrix products too: written as arithmetic, XLA would load a tile anew for each plane.
"""

from __future__ import annotations

import math
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from convolt.backends.winograd import Phase, matrices
from convolt.backends.xla.windows import equal_parts, numbered, pixels_at, stored
from convolt.graph import Shape, Value, Window, products

_TILE, _TAPS = 4, 3
_SIDE = _TILE + _TAPS - 1
_INPUT, _FILTER, _OUTPUT = (
    np.kron(matrix, matrix).astype(np.float32)
    for matrix in matrices((Phase(range(_SIDE), range(_TAPS), range(_TILE)),))
)
_FEWEST_CHANNELS, _FEWEST_PIXELS, _FEWEST_PRODUCTS_A_TAP = 128, 1024, 2**27
_TILES_IN_A_PART, _MOST_PARTS = 512, 16

_product = partial(jnp.einsum, precision=lax.Precision.HIGHEST)


def suits(node: Value, batch: int) -> bool:
    """Whether this is a plain 3×3 convolution or its gradient, large enough to pay for tiling."""
    op = node.op
    if not isinstance(op, products.ConvOp):
        return False
    plain = op.groups == 1 and op.window == Window((_TAPS, _TAPS), padding=op.window.padding)
    pictures, others = (x.shape for x in (node, *node.inputs) if x.batched)
    pixels = batch * pictures[1] * pictures[2]
    wide = min(pictures[3], others[3]) >= _FEWEST_CHANNELS and pixels >= _FEWEST_PIXELS
    return plain and wide and pixels * pictures[3] * others[3] >= _FEWEST_PRODUCTS_A_TAP


def conv(x: Array, kernel: Array, window: Window) -> Array:
    (top, _), (left, _) = window.padding
    size = tuple(window.positions(axis, x.shape[axis + 1]) for axis in (0, 1))
    return _filtered(x, kernel, (top, left), size)


def input_gradient(upstream: Array, kernel: Array, window: Window, shape: Shape) -> Array:
    (top, _), (left, _) = map(window.backward_padding, (0, 1))
    flipped = kernel[::-1, ::-1].swapaxes(2, 3)
    return _filtered(upstream, flipped, (top, left), shape[1:3])


def kernel_gradient(x: Array, upstream: Array, window: Window) -> Array:
    (top, _), (left, _) = window.padding
    size = upstream.shape[1:3]
    planes = _transformed(_INPUT, _tiles(x, _SIDE, (top, left), size))
    slopes = _transformed(_OUTPUT.T, _tiles(upstream, _TILE, (0, 0), size))
    # One long sum for each plane would leave most of a GPU idle.
    tiles = math.prod(planes.shape[1:4])
    parts = equal_parts(tiles, min(tiles // _TILES_IN_A_PART, _MOST_PARTS))
    planes, slopes = (y.reshape(len(y), parts, -1, y.shape[-1]) for y in (planes, slopes))
    sums = stored(_product("pstc,pstk->psck", planes, slopes)).sum(1)
    return _transformed(_FILTER.T, sums).reshape(_TAPS, _TAPS, *sums.shape[1:])


def _filtered(x: Array, kernel: Array, margin: tuple[int, int], size: Shape) -> Array:
    weights = _transformed(_FILTER, kernel.reshape(-1, *kernel.shape[2:]))
    planes = _transformed(_INPUT, _tiles(x, _SIDE, margin, size))
    tiles = _transformed(_OUTPUT, _product("pijnc,pck->pijnk", planes, weights))
    _, rows, _, count, channels = tiles.shape
    pixels = tiles.reshape(_TILE, _TILE, *tiles.shape[1:]).transpose(4, 2, 0, 3, 1, 5)
    return stored(pixels.reshape(count, rows * _TILE, -1, channels)[:, : size[0], : size[1]])


def _tiles(x: Array, side: int, margin: tuple[int, int], size: Shape) -> Array:
    """The squares that an output of this size needs, as (place, down, across, batch, channel)."""
    rows, columns = (
        jnp.arange(side)[:, None] + jnp.arange(0, length, _TILE) - before
        for length, before in zip(size, margin, strict=True)
    )
    numbers = numbered(rows, columns, x.shape[1:3], -1)
    x = stored(x.ravel()).reshape(x.shape)  # Flat, it has its channels last in memory too.
    return jnp.moveaxis(jnp.where(numbers[..., None] < 0, 0, pixels_at(x, numbers)), 0, 3)


def _transformed(matrix: NDArray[np.float32], x: Array) -> Array:
    # Behind a barrier, XLA does not join the products of one matrix by copying their operands.
    return stored(_product("qp,p...->q...", *lax.optimization_barrier((matrix, x))))
