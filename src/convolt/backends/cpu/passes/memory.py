"""The memory plan: an offset for each buffer, reusing the space of those no longer needed.

A buffer that only one launch's parts use holds just a chunk, in each thread's own region. All
others are in the shared region.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convolt.backends.cpu.kernels.base import pieces
from convolt.backends.cpu.passes.calls import Buffer, Launch
from convolt.graph.leaves import Constant

ALIGNMENT = 64
_STAGGER = 5 * ALIGNMENT
"""Left after large buffers, so that equal places in them do not fall on the same cache set."""


class _Lifetime(NamedTuple):
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class Region:
    offsets: dict[Buffer, int]
    spans: list[tuple[int, int]]
    """Where each buffer starts and ends."""
    size: int


def plan_memory(
    once: list[Launch], step: list[Launch], batch: int, guard: int
) -> tuple[Region, Region]:
    """The shared region and a thread's. With `guard` bytes after each buffer, none is reused."""
    launches = once + step
    uses: dict[Buffer, list[tuple[int, int]]] = {}
    calls = ((index, call) for index, launch in enumerate(launches) for call in launch.calls)
    for moment, (index, call) in enumerate(calls):
        for buffer in call.buffers:
            if buffer.source is None or isinstance(buffer.source, Constant):
                uses.setdefault(buffer, []).append((index, moment))
    scratch = {x for launch in launches for call in launch.calls for x in call.scratch}

    shared, private = {}, {}
    for buffer, ((first, start), *_) in uses.items():
        last, end = uses[buffer][-1]
        if buffer in scratch or (buffer.batched and first == last):
            private[buffer] = _Lifetime(buffer.bytes_for(launches[first].chunk), start, end)
        elif buffer.source or first < len(once) <= last:
            shared[buffer] = _Lifetime(buffer.bytes, 0, len(launches))
        else:
            shared[buffer] = _Lifetime(buffer.bytes_for(batch), first, last)
    return _place(shared, guard), _place(private, guard)


def _place(lifetimes: dict[Buffer, _Lifetime], guard: int) -> Region:
    """Largest first, each in the lowest gap that is free for all of its life."""
    offsets: dict[Buffer, int] = {}
    placed = np.zeros((len(lifetimes), 4), np.int64)
    for buffer, (size, first, last) in sorted(lifetimes.items(), key=lambda item: -item[1].size):
        room = pieces(size, ALIGNMENT) * ALIGNMENT + guard + _STAGGER * (size >= 4096)
        others = placed[: len(offsets)]
        if not guard:
            others = others[(others[:, 2] <= last) & (others[:, 3] >= first)]
        others = others[others[:, 0].argsort()]
        free_from = np.maximum.accumulate(np.append(guard, others[:, 1]))
        offset = int(free_from[np.append(others[:, 0] - free_from[:-1] >= room, True).argmax()])
        placed[len(offsets)] = offset, offset + room, first, last
        offsets[buffer] = offset
    spans = [(offset, offset + lifetimes[buffer].size) for buffer, offset in offsets.items()]
    return Region(offsets, spans, int(placed[:, 1].max(initial=0)))
