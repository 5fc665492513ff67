"""How work is cut up for the cores."""

from __future__ import annotations

import math

from convolt.backends.cpu.cost.core import CACHE_BYTES, MEMORY_BYTES
from convolt.backends.cpu.kernels.base import pieces
from convolt.backends.cpu.target import Target
from convolt.graph import Shape

TASK_CYCLES = 10_000
"""The least work that is worth handing to another core."""
STAGED_BATCH = 8
"""Smaller batches have too few samples to share out, so each kernel shares its own work."""
MOST_PARTS = 64
_SPREAD_BYTES = 16_384


def fewest_parts(target: Target) -> int:
    """Into how many parts heavy work is cut, although each part has its own sums to keep."""
    return min(max(2 * target.cores, 4), 16)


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


def task_count(cycles: float, moved_bytes: int, after_shared: bool) -> int:
    """What several cores just wrote is shared again: fetching it costs more than the work."""
    if cycles < 2 * TASK_CYCLES and not (after_shared and moved_bytes >= _SPREAD_BYTES):
        return 1
    return max(2, int(cycles / TASK_CYCLES), moved_bytes // _SPREAD_BYTES)


def gradient_parts(lines: int, weights: int, samples: int) -> int:
    """A small kernel's gradient has too few tiles to share out, so few pictures are cut up."""
    if samples >= STAGED_BATCH or lines < 32 or weights > 8192:
        return 1
    return max(parts for parts in range(1, 17) if lines % parts == 0)


def reduces_by_lines(pictures: Shape, samples: int) -> bool:
    """With few pictures, threads share out their lines, and so need a sum for each."""
    return samples < STAGED_BATCH and min(pictures[1:3]) >= 8
