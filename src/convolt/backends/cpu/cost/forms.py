"""Choices between two ways to compute the same value."""

from __future__ import annotations

import math

import numpy as np

from convolt.backends.cpu.ir.contraction import Contraction, size_of
from convolt.backends.cpu.ir.elements import FLOAT32_DOT
from convolt.backends.cpu.target import Target
from convolt.graph import Shape, Value, Window
from convolt.graph.pointwise import Pointwise

SMALL_BYTES = 8192
"""Smaller values are cheaper to keep than to compute again."""
SLOW = {Pointwise(function) for function in ("exp", "log", "sqrt", "divide", "xor")}
"""Values made by these are kept too, if the reader is in the same section."""
MOST_POOLED_TAPS = 9
"""Windows of up to so many taps are pooled by pointwise arithmetic, which fuses."""


def thin_copies(window: Window, result: Shape, target: Target) -> int:
    """How many neighbouring results of a convolution to compute as the channels of one."""
    *_, width, filters = result
    if window.dilation[1] > 1:
        return 1

    def taps(copies: int) -> float:
        spanned = window.size[1] + (copies - 1) * window.stride[1]
        return spanned / copies * (1 if copies == 1 else 1.2)

    counts = [n for n in range(1, min(8, target.lanes // filters) + 1) if width % n == 0]
    return min(counts, key=taps, default=1)


def packs_weights(product: Contraction, samples: int, fixed: bool, target: Target) -> bool:
    """Whether packing pays: weights that change are packed anew in every step."""
    size = size_of(product.depth).fixed * product.columns * FLOAT32_DOT.operand_bytes
    fewest_rows = 32 if size > 2 * target.cache_bytes else 256
    return fixed or size_of(product.rows).at(samples) > fewest_rows


def transposes_samples(samples: int, depth: int, columns: int, target: Target) -> bool:
    """Whether a dense layer's samples, in and out, are less to transpose than its weights."""
    weights = depth * columns
    large = weights * FLOAT32_DOT.operand_bytes > target.cache_bytes // 2
    return large and 2 * samples * (depth + columns) < weights


def copies_channels(filters_each: int, target: Target) -> bool:
    """Whether each channel has so few filters that vectors fill better with a copy for each."""
    return 1 < filters_each < target.lanes // 2


def merged_groups(groups: int, filters_each: int, target: Target) -> int:
    """How many neighbouring groups of a convolution fit into one vector."""
    fitting = range(1, target.lanes // filters_each + 1)
    return max((count for count in fitting if groups % count == 0), default=1)


def skips_padding(window: Window, picture: Shape) -> bool:
    """Whether a dilated window sees so much padding that each tap should take only its pixels."""
    if window.dilation == (1, 1) or window.stride != (1, 1) or math.prod(window.size) > 25:
        return False
    seen = (
        sum(map(len, window.met(axis, size))) / (window.size[axis] * window.positions(axis, size))
        for axis, size in enumerate(picture)
    )
    return 0 < math.prod(seen) < 0.55


def shuffle_order(x: Value, axes: Shape, target: Target) -> Shape | None:
    """The order in which a transposition picks from each short row, if few shuffles can do that."""
    kept = next((place for place, axis in enumerate(axes) if place != axis), x.ndim)
    row = x.shape[kept:]
    if not (x.batched and x.dtype == "float32" and target.lanes <= math.prod(row) <= 2048):
        return None
    order = np.arange(math.prod(row)).reshape(row).transpose(np.subtract(axes[kept:], kept)).ravel()
    vectors = np.split(order // target.lanes, range(target.lanes, len(order), target.lanes))
    few = max(len(set(sources)) for sources in vectors) <= target.lanes // 2
    return tuple(order.tolist()) if few else None


def sees_through(shape: Shape, source: Shape, target: Target) -> bool:
    """Whether a loop should compute a reshape's source too: not if that shortens its vectors."""
    return not source or source[-1] >= min((*shape[-1:], target.lanes))
