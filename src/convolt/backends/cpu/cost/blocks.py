"""The register tiles and cache blocks of a product."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from convolt.backends.cpu.cost.core import LOADS
from convolt.backends.cpu.cost.precision import quantizes_both
from convolt.backends.cpu.ir.contraction import (
    Axis,
    Blocking,
    Contraction,
    Tile,
    short_heights,
    size_of,
)
from convolt.backends.cpu.ir.elements import FLOAT32_DOT, Dot
from convolt.backends.cpu.ir.sizes import ceil_div, next_power_of_two
from convolt.backends.cpu.kernels.base import LINE_BYTES
from convolt.backends.cpu.target import Target

_QUANTIZED_BLOCK = 512
"""Quantizing reads a block of depth twice, so it should stay in the cache."""


@lru_cache(maxsize=4096)
def blocking(product: Contraction, samples: int, target: Target) -> Blocking:
    """The schedule for a merged contraction, in calls of up to so many samples."""
    product, dot = _with_dot(product, samples, target)
    tile = _best_tile(product, samples, target, dot)
    cut, steps = _depth_block(product, samples, target, dot)
    reads_in_place = product.quantized or not dot.scaled
    b_bytes = size_of(product.planes + product.depth).at(1) * product.columns * dot.operand_bytes
    streams = b_bytes > target.cache_bytes // 2  # It leaves the cache between blocks of rows.
    rows = (axis.size.at(samples) for axis in product.rows)
    tiles = math.prod(map(ceil_div, rows, tile.row_steps(product)))
    most_tiles = ceil_div(96 if streams else 48, tile.lines * tile.height)
    if product.depthwise and tile.width * FLOAT32_DOT.operand_bytes < LINE_BYTES:
        most_tiles = 1  # The next panel reads the rest of the same cache lines.
    return Blocking(
        product,
        dot,
        tile,
        _accumulator_sets(product, tile, target, dot),
        cut,
        block_steps=steps,
        several_blocks=steps < product.depth[cut].size.at(samples),
        block_tiles=ceil_div(tiles, ceil_div(tiles, most_tiles)),
        prefetches_panels=streams and reads_in_place and product.panel is not None,
        steps_ahead=16 * (product.depth[-1].b >= 128 and not dot.scaled and not product.depthwise),
    )


@lru_cache(maxsize=4096)
def panel_width(product: Contraction, batch: int, target: Target) -> int:
    """How many columns to pack into a panel. Tiles are later chosen to match."""
    product, dot = _with_dot(product.merged(), batch, target)
    return _best_tile(product, batch, target, dot).width


def is_one_pass(product: Contraction, target: Target) -> bool:
    """Whether each tile is finished when it is first stored."""
    product, dot = _with_dot(product, 1, target)
    return _depth_block(product, 1, target, dot) == (0, product.depth[0].size.fixed or 1)


def _with_dot(product: Contraction, samples: int, target: Target) -> tuple[Contraction, Dot]:
    """The instruction to use, and the product in a form that suits it."""
    if not (product.quantized or quantizes_both(product, samples, target)):
        return product, FLOAT32_DOT
    if product.transposed:  # A block's rows must lie side by side.
        *outer, last = product.rows
        product = replace(product, planes=(*product.planes, *outer), rows=(Axis.of(1), last))
    return product, target.scaled_dot


def _best_tile(product: Contraction, samples: int, target: Target, dot: Dot) -> Tile:
    tiles = _tiles(product, samples, target, dot)
    return min(tiles, key=lambda tile: _tiled_cycles(product, tile, samples, target, dot))


def _tiles(product: Contraction, samples: int, target: Target, dot: Dot) -> Iterator[Tile]:
    """Every tile that fits the registers."""
    lanes = min(target.lanes, next_power_of_two(product.columns))
    widths = range(1, min(4, ceil_div(product.columns, lanes)) + 1)
    lines, line = product.rows[-2:]
    last = product.depth[-1]
    windows_overlap = 1 < last.size.fixed <= 7 and last.a and line.a % last.a == 0
    for vectors, unrolled, count in itertools.product(
        [product.panel[0] // lanes] if product.panel else widths,
        [False, True] if windows_overlap and not dot.scaled else [False],
        [count for count in range(1, 8) if max(lines.size.fixed, 1) % count == 0],
    ):
        spare = _room_for_sums(product, vectors, unrolled, target, dot)
        tallest = min(line.size.at(samples), 16, spare // (vectors * count))
        for height in range(1, tallest + 1):
            yield Tile(count, height, vectors, lanes, unrolled)


def _room_for_sums(
    product: Contraction, vectors: int, unrolled: bool, target: Target, dot: Dot
) -> int:
    """The registers that the operands leave."""
    if dot.paired:  # Two rows of b, two elements of a, their two sums, and one to spare.
        return target.registers - 2 * vectors - 5
    held = vectors * (product.depth[-1].size.fixed if unrolled else 1)
    return target.registers - 2 + (vectors > 2 and dot.fused) - held


def _tiled_cycles(
    product: Contraction, tile: Tile, samples: int, target: Target, dot: Dot
) -> float:
    line, last = product.rows[-1], product.depth[-1]
    depth = math.prod(axis.size.at(samples) for axis in product.depth) / dot.depth
    steps = last.size.fixed if tile.unrolled else 1
    waiting = dot.latency / _accumulator_sets(product, tile, target, dot)

    def one(height: int, vectors: int) -> float:
        sums = tile.lines * height * vectors
        elements = height * steps
        if tile.unrolled:
            elements = min(elements, (height - 1) * abs(line.a // last.a) + steps)
        vector_loads = vectors * (steps + tile.lines * elements * product.depthwise)
        loads = vector_loads + tile.lines * elements * (not product.depthwise)
        busy = max(steps * max(sums / dot.per_cycle, waiting), loads / LOADS)
        # Nothing overlaps perfectly, and vectors often come from beyond the first cache.
        return (busy + 0.5 + 0.05 * loads + 0.25 * vector_loads) * depth / steps + sums + 20

    whole, rest = divmod(line.size.at(samples), tile.height)
    more_code = 1 + 0.02 * (rest > 0)
    heights = [(tile.height, whole)]
    for height in short_heights(line.size, tile.height):
        count, rest = divmod(rest, height)
        heights.append((height, count))
    panels, tail = divmod(product.columns, tile.width)
    widths = [(tile.vectors, panels), (ceil_div(tail, tile.lanes), tail > 0)]
    cycles = sum(n * m * one(h, v) for h, n in heights for v, m in widths if n * m)
    more_code += 0.02 * (tail > 0 and panels > 0)
    return cycles * more_code / tile.lines


def _accumulator_sets(product: Contraction, tile: Tile, target: Target, dot: Dot) -> int:
    """Tiles cut short keep the same count, so that a row's bits do not depend on its place."""
    sums = tile.lines * tile.height * tile.vectors
    wanted = ceil_div(int(dot.latency * dot.per_cycle), sums)
    fitting = _room_for_sums(product, tile.vectors, tile.unrolled, target, dot) // sums
    return 1 if dot.paired else max(1, min(wanted, fitting, product.depth[-1].size.at(1)))


def _depth_block(product: Contraction, samples: int, target: Target, dot: Dot) -> tuple[int, int]:
    """Which axis of depth is cut into blocks, and how many of its steps a block has."""
    if not product.blocked or (dot.scaled and not product.transposed):
        return 0, max(1, product.depth[0].size.at(samples))
    room = max(8, target.cache_bytes // (200 * FLOAT32_DOT.operand_bytes))  # 200 rows and columns.
    room = min(room, _QUANTIZED_BLOCK) if dot.scaled else room
    for axis in reversed(range(len(product.depth))):
        size = max(1, product.depth[axis].size.at(samples))
        if size > room or not axis:
            break
        room //= size
    return axis, ceil_div(size, ceil_div(size, room))
