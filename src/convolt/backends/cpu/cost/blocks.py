"""The register tiles and cache blocks of a product."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache

from convolt.backends.cpu.cost.core import LATENCY, LOADS, MULTIPLY_ADDS
from convolt.backends.cpu.kernels.base import lanes_for, pieces, total
from convolt.backends.cpu.kernels.contraction import Contraction, Tile, size_of
from convolt.backends.cpu.target import Target

# Register tiles


@lru_cache(maxsize=4096)
def best_tile(product: Contraction, samples: int, target: Target) -> Tile:
    return min(_tiles(product, samples, target), key=lambda t: _tiled_cycles(product, t, samples))


def _tiles(product: Contraction, samples: int, target: Target) -> Iterator[Tile]:
    """Every tile that fits the registers."""
    lanes = min(target.lanes, lanes_for(product.columns))
    widths = range(1, min(4, pieces(product.columns, lanes)) + 1)
    lines, line = product.rows[-2:]
    last = product.depth[-1]
    windows_overlap = 1 < last.size <= 7 and last.a and line.a % last.a == 0
    for vectors, unrolled, count in itertools.product(
        [product.panel[0] // lanes] if product.panel else widths,
        [False, True] if windows_overlap else [False],
        [count for count in range(1, 8) if max(lines.size, 1) % count == 0],
    ):
        spare = target.registers - 2 + (vectors > 2) - vectors * (last.size if unrolled else 1)
        tallest = min(total(line.size, samples), 16, spare // (vectors * count))
        for height in range(1, tallest + 1):
            yield Tile(count, height, vectors, lanes, unrolled)


def _tiled_cycles(product: Contraction, tile: Tile, samples: int) -> float:
    line, last = product.rows[-1], product.depth[-1]
    depth = total(size_of(product.depth), samples)
    steps = last.size if tile.unrolled else 1

    def one(height: int, vectors: int) -> float:
        sums = tile.lines * height * vectors
        elements = height * steps
        if tile.unrolled:
            elements = min(elements, (height - 1) * abs(line.a // last.a) + steps)
        vector_loads = vectors * (steps + tile.lines * elements * product.depthwise)
        loads = vector_loads + tile.lines * elements * (not product.depthwise)
        waiting = LATENCY / accumulator_sets(product, tile)
        busy = max(steps * max(sums / MULTIPLY_ADDS, waiting), loads / LOADS)
        # Nothing overlaps perfectly, and vectors often come from beyond the first cache.
        return (busy + 0.5 + 0.05 * loads + 0.25 * vector_loads) * depth / steps + sums + 20

    whole, rest = divmod(total(line.size, samples), tile.height)
    more_code = 1 + 0.02 * (rest > 0)
    heights = [(tile.height, whole)]
    for height in short_heights(line.size, tile.height):
        count, rest = divmod(rest, height)
        heights.append((height, count))
    panels, tail = divmod(product.columns, tile.width)
    widths = [(tile.vectors, panels), (pieces(tail, tile.lanes), tail > 0)]
    cycles = sum(n * m * one(h, v) for h, n in heights for v, m in widths if n * m)
    more_code += 0.02 * (tail > 0 and panels > 0)
    return cycles * more_code / tile.lines


def short_heights(rows: int, height: int) -> list[int]:
    """The heights of the tiles that take, one after another, what whole tiles leave of `rows`."""
    if rows % height == 0:
        return []
    if rows > 0:
        return [rows % height]
    # Where a few samples make a tile, what is left may be most of the work.
    grain = math.gcd(rows, height)
    doublings = (height // grain - 1).bit_length() if -rows < height else 1
    return [grain << power for power in reversed(range(doublings))]


def accumulator_sets(product: Contraction, tile: Tile) -> int:
    """Small tiles take turns on several sets of sums, to hide the latency of each addition.

    Tiles cut short keep the same count, so that a row's bits do not depend on its place.
    """
    wanted = pieces(LATENCY * MULTIPLY_ADDS, tile.lines * tile.height * tile.vectors)
    return max(1, min(wanted, abs(product.depth[-1].size)))


# Cache blocks


def depth_block(product: Contraction, samples: int, target: Target) -> tuple[int, int]:
    """Which axis of depth is cut into blocks, and how many of its steps a block has."""
    if not product.blocked:
        return 0, total(product.depth[0].size, samples)
    room = max(8, target.cache_bytes // 800)
    for axis in reversed(range(len(product.depth))):
        size = max(1, total(product.depth[axis].size, samples))
        if size > room or not axis:
            break
        room //= size
    return axis, pieces(size, pieces(size, room))


def is_one_pass(product: Contraction, target: Target) -> bool:
    """Whether each tile is finished when it is first stored."""
    return depth_block(product, 1, target) == (0, max(1, product.depth[0].size))


def tiles_per_block(product: Contraction, tile: Tile, target: Target) -> int:
    """How many tiles of rows meet one panel before the next is taken."""
    return pieces(96 if streams_weights(product, target) else 48, tile.lines * tile.height)


def streams_weights(product: Contraction, target: Target) -> bool:
    """Whether `b` is too large to stay in the cache from one block of rows to the next."""
    size = product.columns * abs(size_of(product.planes + product.depth))
    return 4 * size > target.cache_bytes // 2


def steps_ahead(product: Contraction) -> int:
    """How far ahead to fetch rows of `b` that lie too far apart for the processor to foresee."""
    return 16 if product.depth[-1].b >= 128 and not product.depthwise else 0
