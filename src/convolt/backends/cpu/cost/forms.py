"""Choices between two ways to compute the same value."""

from __future__ import annotations

from convolt.backends.cpu.kernels.base import total
from convolt.backends.cpu.kernels.contraction import Contraction, size_of
from convolt.backends.cpu.target import Target
from convolt.graph import Shape, Window
from convolt.graph.pointwise import Pointwise

SMALL_BYTES = 8192
"""Smaller values are cheaper to keep than to compute again."""
SLOW = {Pointwise(function) for function in ("exp", "log", "sqrt", "divide", "xor")}
"""So are values made by these, unless they would have to leave the cache."""
MOST_POOLED_TAPS = 9
"""Pooling over no more is written out, tap by tap."""


def thin_copies(window: Window, result: Shape, target: Target) -> int:
    """How many neighbouring results of a convolution to compute as the channels of one."""
    *_, width, filters = result
    if window.dilation[1] > 1:
        return 1

    def taps(copies: int) -> float:
        spanned = window.size[1] + (copies - 1) * window.stride[1]
        return spanned / copies * (1 if copies == 1 else 1.2)

    counts = [
        count for count in range(1, min(8, target.lanes // filters) + 1) if width % count == 0
    ]
    return min(counts, key=taps, default=1)


def packs_weights(product: Contraction, samples: int, fixed: bool, target: Target) -> bool:
    """Whether packing pays: weights that change are packed anew in every step."""
    large = 4 * product.columns * size_of(product.depth) > 2 * target.cache_bytes
    return fixed or total(size_of(product.rows), samples) > (32 if large else 256)


def transposes_samples(samples: int, depth: int, columns: int, target: Target) -> bool:
    """Whether a dense layer's samples, in and out, are less to transpose than its weights."""
    weights = depth * columns
    return 4 * weights > target.cache_bytes // 2 and 2 * samples * (depth + columns) < weights


def copies_channels(filters_each: int, target: Target) -> bool:
    """Whether so many filters on each channel leave vectors emptier than copies would."""
    return 1 < filters_each < target.lanes // 2
