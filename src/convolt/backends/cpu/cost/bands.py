"""Where a picture should go through several kernels in bands of lines."""

from __future__ import annotations

from convolt.backends.cpu.cost.core import CACHE_BYTES, kernel_cycles
from convolt.backends.cpu.ir.sizes import ceil_div
from convolt.backends.cpu.target import Target


def is_large(size: int, target: Target, threaded: bool) -> bool:
    """Whether a value of so many bytes should stay out of memory, or of other cores' caches."""
    return size > target.cache_bytes // (8 if threaded else 1)


def holds_weights(size: int, target: Target) -> bool:
    """Whether so many bytes of weights stay in the cache from band to band."""
    return size <= target.cache_bytes // 4


def band_count(size: int, lines: int, parts: int, target: Target) -> int:
    """For each part of a picture, whose values have so many bytes in all."""
    wanted = ceil_div(size, parts * target.cache_bytes // 2)
    return max(1, min(wanted, lines // parts // 2))


def pays(repeated: int, size: int, target: Target) -> bool:
    """Whether keeping so many bytes in the cache is worth the multiply-adds that parts repeat."""
    return kernel_cycles(repeated, 0, target) < size / CACHE_BYTES
