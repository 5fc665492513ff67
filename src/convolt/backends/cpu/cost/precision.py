"""Where 16-bit integers pay: they multiply faster, but each operand must first be quantized."""

from __future__ import annotations

from convolt.backends.cpu.cost.core import CACHE_BYTES, MEMORY_BYTES
from convolt.backends.cpu.ir.contraction import Contraction, size_of
from convolt.backends.cpu.ir.sizes import ceil_div
from convolt.backends.cpu.target import Target

QUANTIZING = 2.0
"""Cycles for each vector of an operand."""
SCALING = 1.0
"""Cycles for each vector of a result."""


def row_cycles(depth: int, columns: int, target: Target, *, integers: bool) -> float:
    """For one row of a product whose weights are ready."""
    dot, vectors = target.dot_for(integers), ceil_div(columns, target.lanes)
    cycles = depth * vectors / (dot.per_cycle * dot.depth)
    return cycles + integers * (ceil_div(depth, target.lanes) * QUANTIZING + 3 + vectors * SCALING)


def quantizes_weights(product: Contraction, samples: int, fixed: bool, target: Target) -> bool:
    """Whether weights should be kept as integers. Those that change are quantized in each step."""
    if not _is_possible(product, target) or product.transposed:
        return False
    depth, columns = size_of(product.depth).fixed, product.columns
    vectors = depth * ceil_div(columns, target.lanes)
    halved = 2 * target.lanes / (MEMORY_BYTES if fixed else CACHE_BYTES)
    return _saving(product, samples, target) > vectors * (2 * QUANTIZING * (not fixed) - halved)


def quantizes_both(product: Contraction, samples: int, target: Target) -> bool:
    """Whether a product of two arrays of floats should quantize them as it goes."""
    if not _is_possible(product, target):
        return False
    vectors = size_of(product.depth).at(samples) * ceil_div(product.columns, target.lanes)
    return _saving(product, samples, target) > vectors * QUANTIZING


def is_precise(depth: int, magnification: float = 1) -> bool:
    """Whether integer sums of this depth err less than those of numbers rounded to bfloat16.

    The relative error of theirs is 2.3e-3; that of these, √(depth · magnification / 6) / 32,767.
    """
    return depth * magnification <= 32_000


def narrows_storage(size: int, target: Target) -> bool:
    """Whether an array of so many bytes should be kept as bfloat16."""
    return size > target.cache_bytes


def _is_possible(product: Contraction, target: Target) -> bool:
    if not target.mixed or product.depthwise or 2 * product.columns <= target.lanes:
        return False
    if product.transposed:
        return True
    *taps, last = product.depth
    pairs_align = size_of(taps).at(2) == 1 or last.size.fixed % 2 == 0
    depth = size_of(product.depth).fixed
    return last.a == 1 and pairs_align and depth > 0 and is_precise(depth)


def _saving(product: Contraction, samples: int, target: Target) -> float:
    """The cycles saved in one plane, less a margin: a small gain is not worth more code."""
    rows = size_of(product.rows[-1:] if product.transposed else product.rows).at(samples)
    depth = size_of(product.depth).at(samples)
    plain, narrow = (row_cycles(depth, product.columns, target, integers=x) for x in (False, True))
    return rows * (0.92 * plain - narrow)
