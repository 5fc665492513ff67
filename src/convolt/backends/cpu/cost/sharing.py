"""How work is cut up for the cores."""

from __future__ import annotations

import math

from convolt.backends.cpu.cost.core import CACHE_BYTES, MEMORY_BYTES
from convolt.backends.cpu.ir.sizes import ceil_div
from convolt.backends.cpu.target import Target
from convolt.graph import Shape

TASK_CYCLES = 10_000
"""The least work that is worth handing to another core."""
STAGED_BATCH = 8
"""Smaller batches have too few samples to share out, so each kernel shares its own work."""
MOST_SHARDS = 64
_TASK_BYTES = 16_384


def fewest_shards(target: Target) -> int:
    """Into how many shards heavy work is cut, although each shard has its own sums to keep."""
    return min(max(2 * target.cores, 4), 16)


def suits_stage(sample_cycles: float, fixed_bytes: int, samples: int, target: Target) -> bool:
    """Whether a kernel can afford to read its weights, or keep their sums, for each shard.

    A batch that is planned larger gains nothing: its chunks stay small, and calls may not fill it.
    """
    samples = min(samples, 2 * STAGED_BATCH)
    repeated = max(8, fewest_shards(target)) * fixed_bytes / MEMORY_BYTES
    return fixed_bytes <= target.cache_bytes // 8 or repeated <= 0.1 * sample_cycles * samples


def split_batch(
    sample_cycles: float,
    live_bytes: int,
    fixed_bytes: int,
    sum_bytes: int,
    samples: int,
    target: Target,
) -> tuple[int, int]:
    """How many shards (one task each) a stage has, and how many samples make a chunk (one call).

    `live_bytes` is what one sample needs at once. Each chunk goes through `fixed_bytes` of weights
    and sums; each shard has `sum_bytes` of sums of its own.
    """
    work = sample_cycles * samples
    worthwhile = max(1, int(work / TASK_CYCLES / 2))
    # More shards serve more cores, but each has its sums written, fetched and added.
    ratio = work / (sum_bytes / MEMORY_BYTES + 500)
    least = fewest_shards(target) if work > 1000 * TASK_CYCLES else 2
    root = math.sqrt(ratio)
    affordable = int(max(least, min(target.cores, root), 0.5 * root, 0.02 * ratio))
    chunk = max(
        1,
        target.cache_bytes // 3 // live_bytes,
        math.ceil(fixed_bytes / CACHE_BYTES / (0.1 * sample_cycles)),
    )
    most = min(MOST_SHARDS, worthwhile, affordable, max(fewest_shards(target), samples // chunk))

    def span(shards: int) -> float:
        """How many samples the last core to finish has done, if they start a little apart."""
        return (ceil_div(shards, target.cores) + 0.5) * ceil_div(samples, shards)

    shards = min(range(1, min(most, samples) + 1), key=span)
    per_shard = ceil_div(samples, shards)
    return shards, ceil_div(per_shard, ceil_div(per_shard, chunk))


def task_count(cycles: float, moved_bytes: int, after_shared: bool) -> int:
    """Even light work is split if several cores just wrote its input: it is in their caches."""
    if cycles < 2 * TASK_CYCLES and not (after_shared and moved_bytes >= _TASK_BYTES):
        return 1
    return max(2, int(cycles / TASK_CYCLES), moved_bytes // _TASK_BYTES)


def gradient_shards(lines: int, weights: int, samples: int) -> int:
    """Into how many bands of lines to cut a small batch, if a kernel gradient has few tiles."""
    if samples >= STAGED_BATCH or lines < 32 or weights > 8192:
        return 1
    return max(shards for shards in range(1, 17) if lines % shards == 0)


def reduces_by_lines(pictures: Shape, samples: int) -> bool:
    """With few pictures, threads share out their lines, and so need a sum for each."""
    return samples < STAGED_BATCH and min(pictures[1:3]) >= 8
