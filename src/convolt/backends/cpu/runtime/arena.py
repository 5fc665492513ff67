"""The one block of memory in which a plan's steps run."""

from __future__ import annotations

import ctypes
import math

import numpy as np
from numpy.typing import DTypeLike

from convolt.backends.cpu.plan import CallField, Plan
from convolt.graph import Array, Shape

_PAGE = 4096
_POISON = 0xFF
"""As floats these bytes are NaN, so reading what was never written shows too."""


def address_of(array: Array) -> int:
    if array.size and array.flags.writeable:  # This way takes a third of the time.
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    return array.ctypes.data


def aligned(shape: Shape, dtype: DTypeLike, alignment: int = 128) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.empty(size + alignment, np.uint8)
    start = -address_of(block) % alignment
    return block[start : start + size].view(dtype).reshape(shape)


def arena_bytes(shared: int, private: int, threads: int) -> int:
    return shared + threads * private


class Arena:
    """The shared region, then each thread's: its buffers, then the addresses for a call."""

    def __init__(self, plan: Plan, threads: int) -> None:
        counts = (c[CallField.END_ARGUMENT] - c[CallField.FIRST_ARGUMENT] for c in plan.calls)
        listed = plan.private_bytes + 8 * max(counts, default=0)
        shared, self.private_bytes = (size + -size % _PAGE for size in (plan.shared_bytes, listed))
        self._plan = plan
        block = aligned((arena_bytes(shared, self.private_bytes, threads),), np.uint8, _PAGE)
        self.shared, self.private = block[:shared], block[shared:]
        self._threads = threads
        if plan.spans:
            block[:] = _POISON
        for offset, data in plan.constants:
            self.shared[offset : offset + len(data)] = np.frombuffer(data, np.uint8)

    def check_guards(self) -> None:
        plan = self._plan
        regions = (
            self.shared[None],
            self.private.reshape(self._threads, -1)[:, : plan.private_bytes],
        )
        for region, spans in zip(regions, plan.spans, strict=False):
            written = (region != _POISON).any(axis=0)
            for start, stop in spans:
                written[start:stop] = False
            if written.any():
                raise RuntimeError(f"a kernel wrote outside its buffer, at byte {written.argmax()}")
