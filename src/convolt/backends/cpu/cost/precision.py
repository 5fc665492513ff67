"""Where 16-bit integers, or pairs, pay: they are faster, but each operand must first be scaled."""

from __future__ import annotations

import math

from convolt.backends.cpu.cost.core import CACHE_BYTES, MEMORY_BYTES
from convolt.backends.cpu.ir.contraction import Contraction, size_of
from convolt.backends.cpu.ir.elements import FLOAT32_DOT
from convolt.backends.cpu.ir.sizes import ceil_div
from convolt.backends.cpu.target import Target
from convolt.graph import Shape

QUANTIZING = 2.0
"""Cycles for each vector of an operand."""
SCALING = 1.0
"""Cycles for each vector of a result."""
_PAIRING = 2
"""How much more both cost for pairs."""
_FEWEST_PIXELS = 16


def row_cycles(depth: int, columns: int, target: Target, *, scaled: bool) -> float:
    """For one row of a product whose weights are ready."""
    dot, vectors = target.scaled_dot if scaled else FLOAT32_DOT, ceil_div(columns, target.lanes)
    cycles = depth * vectors / (dot.per_cycle * dot.depth)
    preparing = ceil_div(depth, target.lanes) * QUANTIZING + 3 + vectors * SCALING
    return cycles + dot.scaled * preparing * (_PAIRING if dot.paired else 1)


def quantizes_weights(product: Contraction, samples: int, fixed: bool, target: Target) -> bool:
    """Whether weights should be kept as integers. Those that change are quantized in each step."""
    if not _is_possible(product, target) or product.transposed:
        return False
    depth, columns = size_of(product.depth).fixed, product.columns
    vectors = depth * ceil_div(columns, target.lanes)
    halved = 2 * target.lanes * target.mixed / (MEMORY_BYTES if fixed else CACHE_BYTES)
    return _saving(product, samples, target) > vectors * (2 * QUANTIZING * (not fixed) - halved)


def quantizes_both(product: Contraction, samples: int, target: Target) -> bool:
    """Whether a product of two arrays of floats should quantize them as it goes."""
    if not _is_possible(product, target):
        return False
    vectors = size_of(product.depth).at(samples) * ceil_div(product.columns, target.lanes)
    return _saving(product, samples, target) > vectors * QUANTIZING


def may_pair(result: Shape) -> bool:
    """Only for pixels or tokens. A table's columns may differ too much in size to be added."""
    return math.prod(result[1:-1]) >= _FEWEST_PIXELS


def is_precise(depth: int, magnification: float = 1) -> bool:
    """Whether integer sums of this depth err less than those of numbers rounded to bfloat16.

    The relative error of theirs is 2.3e-3; that of these, √(depth · magnification / 6) / 32,767.
    """
    return depth * magnification <= 32_000


def narrows_storage(size: int, target: Target) -> bool:
    """Whether an array of so many bytes should be kept as bfloat16."""
    return size > target.cache_bytes


def _is_possible(product: Contraction, target: Target) -> bool:
    dot = target.scaled_dot
    if not dot.scaled or product.depthwise or 2 * product.columns <= target.lanes:
        return False
    if dot.paired and not product.may_pair:
        return False
    if product.transposed:
        return True
    *taps, last = product.depth
    words_align = size_of(taps).at(2) == 1 or last.size.fixed % dot.depth == 0
    depth = size_of(product.depth).fixed
    # With one channel, what lies side by side may be a line's taps, or nothing.
    dense = not dot.paired or product.merged().depth[-1].a == 1
    return last.a == 1 and dense and words_align and depth > 0 and is_precise(depth)


def _saving(product: Contraction, samples: int, target: Target) -> float:
    """The cycles saved in one plane, less a margin: a small gain is not worth more code."""
    rows = size_of(product.rows[-1:] if product.transposed else product.rows).at(samples)
    depth = size_of(product.depth).at(samples)
    plain, narrow = (row_cycles(depth, product.columns, target, scaled=x) for x in (False, True))
    return rows * (0.92 * plain - narrow)
