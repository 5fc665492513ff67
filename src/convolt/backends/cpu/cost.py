"""The cost model: every choice of algorithm, tile and block, in rough cycles of one core.

Choices depend on shapes and the target alone, never on timings or the number of threads, so that
results repeat bit for bit.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from convolt.backends.cpu.kernels.base import lanes_for, pieces, total
from convolt.backends.cpu.kernels.contraction import Contraction, Tile, size_of
from convolt.backends.cpu.kernels.tiling import Side, Tiling
from convolt.backends.cpu.kernels.transforms import MOST_POINTS, MOST_POINTS_OF_BOTH_AXES
from convolt.backends.cpu.target import Target
from convolt.graph import Shape, Window
from convolt.graph.pointwise import Pointwise
from convolt.graph.window import Pair

# What a core does in one cycle.
MULTIPLY_ADDS = 2
LOADS = 2
CACHE_BYTES = 32
MEMORY_BYTES = 8

LATENCY = 4
"""Cycles until the result of a multiply-add can be used."""
TASK_CYCLES = 10_000
"""The least work that is worth handing to another core."""
STAGED_BATCH = 8
"""Smaller batches have too few samples to share out, so each kernel shares its own work."""
MOST_PARTS = 64
FAR_BYTES = 2**20
"""Smaller buffers are likely to be still in some cache."""
SMALL_BYTES = 8192
"""Smaller values are cheaper to keep than to compute again."""
SLOW = {Pointwise(function) for function in ("exp", "log", "sqrt", "divide", "xor")}
"""So are values made by these, unless they would have to leave the cache."""
MOST_POOLED_TAPS = 9
"""Pooling over no more is written out, tap by tap."""
_FEWEST_TILES = 8
_LONGEST_TAPS = 5
"""Longer kernels leave Winograd's tiles too few results."""
_SPREAD_BYTES = 16_384


def kernel_cycles(multiply_adds: int, moved_bytes: int, target: Target) -> float:
    return multiply_adds / (MULTIPLY_ADDS * target.lanes) + moved_bytes / CACHE_BYTES


def fewest_parts(target: Target) -> int:
    """Into how many parts heavy work is cut, although each part has its own sums to keep."""
    return min(max(2 * target.cores, 4), 16)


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
    room = max(256, target.cache_bytes // 800)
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


def outgrows_caches(size: int, target: Target) -> bool:
    """Whether so many bytes will have left the caches before they are read."""
    return size > 8 * target.cache_bytes


def steps_ahead(product: Contraction) -> int:
    """How far ahead to fetch rows of `b` that lie too far apart for the processor to foresee."""
    return 16 if product.depth[-1].b >= 128 and not product.depthwise else 0


def winograd_block(tiles: int, tile_bytes: int, in_batch: int, target: Target) -> int:
    """How many of a call's tiles go together. Even a small batch needs a few blocks to share."""
    most = max(32, min(64, target.cache_bytes // 3 // tile_bytes))
    return pieces(tiles, pieces(tiles, min(most, max(_FEWEST_TILES, in_batch // 4))))


# Algorithms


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


def gradient_parts(lines: int, weights: int, samples: int) -> int:
    """A small kernel's gradient has too few tiles to share out, so few pictures are cut up."""
    if samples >= STAGED_BATCH or lines < 32 or weights > 8192:
        return 1
    return max(parts for parts in range(1, 17) if lines % parts == 0)


def reduces_by_lines(pictures: Shape, samples: int) -> bool:
    """With few pictures, threads share out their lines, and so need a sum for each."""
    return samples < STAGED_BATCH and min(pictures[1:3]) >= 8


def copies_channels(filters_each: int, target: Target) -> bool:
    """Whether so many filters on each channel leave vectors emptier than copies would."""
    return 1 < filters_each < target.lanes // 2


@dataclass(frozen=True)
class Convolution:
    """A convolution of `samples` pictures into results of this height and width."""

    window: Window
    picture: Pair
    channels: Pair
    samples: int
    target: Target
    fixed_weights: bool
    backward: bool = False
    """Whether it gives the input gradient of the convolution that has this window."""
    sums: bool = False
    """Whether its kernel's gradient is taken too."""

    def tiling(self) -> Tiling | None:
        """The best tiling for Winograd's algorithm, or None if the direct one is better."""
        best = min(self._tilings(), key=self._tiled_cycles, default=None)
        return best if best and self._tiled_cycles(best) < self._direct_cycles() else None

    def fuses(self, tiling: Tiling) -> bool:
        """Whether each task has tiles enough to pay for going through all of the weights."""
        tiles, size = tiling.tiles * self.samples, 4 * tiling.planes * math.prod(self.channels)
        if outgrows_caches(size, self.target):
            return False
        if self.sums:
            return tiles * self._passing_cycles > self._sum_cycles
        # Weights that fit each core's cache are cheaper to read twice than tiles to pass around.
        return tiles >= (2 * _FEWEST_TILES if size <= self.target.cache_bytes else 128)

    def tap_parts(self) -> Pair | None:
        """Into how many parts to cut the taps of each axis so that Winograd's algorithm gains."""
        window = self.window
        down, across = (
            stride if stride > 1 else pieces(size, _LONGEST_TAPS)
            for size, stride in zip(window.size, window.stride, strict=True)
        )
        if down * across == 1 or window.dilation != (1, 1) or not self._pads_modestly():
            return None
        taps = pieces(window.size[0], down), pieces(window.size[1], across)
        cut = replace(
            self, window=Window(taps), channels=(self.channels[0] * down * across, self.channels[1])
        )
        moves = 12 * self.samples * math.prod(self.picture) * cut.channels[0] / self.target.lanes
        uncut = min(0.85 * self._direct_cycles(), self._least_tiled_cycles())
        return (down, across) if cut._least_tiled_cycles() + moves < uncut else None

    def _tilings(self) -> list[Tiling]:
        if min(self.channels) < 8 or not self._pads_modestly():
            return []
        pairs = itertools.product(self._sides(0), self._sides(1))
        return [Tiling(a, b) for a, b in pairs if a.points + b.points <= MOST_POINTS_OF_BOTH_AXES]

    def _sides(self, axis: int) -> list[Side]:
        window = self.window
        taps, stride, dilation = window.size[axis], window.stride[axis], window.dilation[axis]
        if stride > 1 and (stride >= taps or dilation > 1):
            return []
        before, spacing = window.padding[axis][0], 1
        if self.backward:
            before, stride, spacing = window.span(axis) - 1 - before, 1, stride
        sides = (
            Side(self.picture[axis], step * spacing, taps, before, dilation, stride, spacing)
            for step in range(1, MOST_POINTS if taps > 1 else 2)
        )
        return [side for side in sides if side.points <= MOST_POINTS]

    def _pads_modestly(self) -> bool:
        return all(max(self.window.padding[axis]) < self.window.span(axis) for axis in (0, 1))

    def _direct_cycles(self) -> float:
        pixels = self.samples * math.prod(self.picture)
        pixels //= math.prod(self.window.stride) if self.backward else 1
        return math.prod(self.window.size) * (pixels * self._product_cycles + self._weight_cycles)

    def _least_tiled_cycles(self) -> float:
        return min(map(self._tiled_cycles, self._tilings()), default=math.inf)

    def _tiled_cycles(self, tiling: Tiling) -> float:
        fused = self.fuses(tiling)
        # A larger transform has more terms, and no longer fits the registers.
        transforms = self._vectors * max(3, (tiling.down.points + tiling.across.points) ** 2 / 44)
        tile = 1.1 * self._product_cycles + transforms + self._passing_cycles * (not fused)
        weights = self._weight_cycles + self._sum_cycles * (fused and self.sums)
        return tiling.planes * (self.samples * tiling.tiles * tile + weights)

    # The cycles below are those of one tap, or one plane.

    @property
    def _vectors(self) -> int:
        return sum(pieces(count, self.target.lanes) for count in self.channels)

    @property
    def _product_cycles(self) -> float:
        return self.channels[0] * pieces(self.channels[1], self.target.lanes) / MULTIPLY_ADDS

    @property
    def _passing_cycles(self) -> float:
        """For a transformed tile to go from one kernel to the next through memory."""
        return self._vectors * 4 * self.target.lanes / MEMORY_BYTES * (1 if self.sums else 0.4)

    @property
    def _weight_cycles(self) -> float:
        """Weights are read; those that change are first written, which first fetches them."""
        return 4 * math.prod(self.channels) * (1 if self.fixed_weights else 3) / MEMORY_BYTES

    @property
    def _sum_cycles(self) -> float:
        """For the sums that each part keeps. Two gradients bear the cost."""
        return self._weight_cycles * fewest_parts(self.target) / 2


# Stages


def winograd_parts(tiles: int, samples: int, target: Target) -> int:
    """How many sums of its own the kernel gradient keeps, where no stage keeps them for it."""
    if samples >= STAGED_BATCH:
        return 1
    return min(MOST_PARTS, fewest_parts(target) * lanes_for(pieces(tiles * samples, 8192)))


def suits_stage(sample_cycles: float, fixed_bytes: int, samples: int, target: Target) -> bool:
    """Whether a kernel can afford to go through its weights, or their sums, again for each part."""
    repeated = max(8, fewest_parts(target)) * fixed_bytes / MEMORY_BYTES
    return fixed_bytes <= target.cache_bytes // 8 or repeated <= 0.1 * sample_cycles * samples


def split_batch(
    sample_cycles: float,
    live_bytes: int,
    fixed_bytes: int,
    sum_bytes: int,
    samples: int,
    target: Target,
) -> tuple[int, int]:
    """How many parts (one task each) a stage has, and how many samples make a chunk (one call).

    `live_bytes` is what one sample needs at once. Each chunk goes through `fixed_bytes` of weights
    and sums; each part has `sum_bytes` of sums of its own.
    """
    work = sample_cycles * samples
    worthwhile = max(1, int(work / TASK_CYCLES / 2))
    # More parts serve more cores, but each has its sums written, fetched and added.
    ratio = work / (sum_bytes / MEMORY_BYTES + 500)
    least = fewest_parts(target) if work > 1000 * TASK_CYCLES else 2
    affordable = int(
        max(least, min(target.cores, math.sqrt(ratio)), 0.5 * math.sqrt(ratio), 0.02 * ratio)
    )
    chunk = max(
        1,
        target.cache_bytes // 3 // live_bytes,
        math.ceil(fixed_bytes / CACHE_BYTES / (0.1 * sample_cycles)),
    )
    most = min(MOST_PARTS, worthwhile, affordable, max(fewest_parts(target), samples // chunk))

    def span(parts: int) -> float:
        """How many samples the last core to finish has done, if they start a little apart."""
        return (pieces(parts, target.cores) + 0.5) * pieces(samples, parts)

    parts = min(range(1, min(most, samples) + 1), key=span)
    per_part = pieces(samples, parts)
    return parts, pieces(per_part, pieces(per_part, chunk))


def prefetch_bytes(multiply_adds: int, target: Target) -> int:
    """How much memory can arrive in the time that one sample's multiply-adds take."""
    return int(kernel_cycles(max(0, -multiply_adds), 0, target) * MEMORY_BYTES)


def task_count(cycles: float, moved_bytes: int, after_shared: bool) -> int:
    """What several cores just wrote is shared again: fetching it costs more than the work."""
    if cycles < 2 * TASK_CYCLES and not (after_shared and moved_bytes >= _SPREAD_BYTES):
        return 1
    return max(2, int(cycles / TASK_CYCLES), moved_bytes // _SPREAD_BYTES)
