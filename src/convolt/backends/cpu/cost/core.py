"""What one core does in a cycle, and what its caches hold."""

from __future__ import annotations

from convolt.backends.cpu.ir.elements import FLOAT32_DOT
from convolt.backends.cpu.target import Target

LOADS = 2
CACHE_BYTES = 32
MEMORY_BYTES = 8
FAR_BYTES = 2**20
"""Smaller buffers are likely to be still in some cache."""


def kernel_cycles(multiply_adds: int, moved_bytes: int, target: Target) -> float:
    return multiply_adds / (FLOAT32_DOT.per_cycle * target.lanes) + moved_bytes / CACHE_BYTES


def prefetch_bytes(multiply_adds: int, target: Target) -> int:
    """How much memory can arrive in the time that so many multiply-adds take."""
    return int(kernel_cycles(multiply_adds, 0, target) * MEMORY_BYTES)


def outgrows_caches(size: int, target: Target) -> bool:
    """Whether so many bytes will have left the caches before they are read."""
    return size > 8 * target.cache_bytes
