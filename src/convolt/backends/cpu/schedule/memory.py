"""The memory plan: an offset for each buffer, reusing the space of those no longer needed.

A batched buffer that only one launch uses holds just a chunk, in each thread's private region. All
others are in the shared region.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convolt.backends.cpu.ir.calls import Buffer, Region, ScheduledProgram
from convolt.backends.cpu.ir.sizes import ceil_div
from convolt.backends.cpu.kernels.base import LINE_BYTES
from convolt.graph.leaves import Constant

_STAGGER = 5 * LINE_BYTES
"""Left after large buffers, so that equal places in them do not fall on the same cache set."""


class _Lifetime(NamedTuple):
    size: int
    first: int
    last: int


def plan_memory(program: ScheduledProgram) -> None:
    """With `guard` bytes after each buffer, no space is reused."""
    launches, once = program.launches, program.sections[0].launches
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
            private[buffer] = _Lifetime(buffer.bytes.at(launches[first].chunk), start, end)
        elif buffer.source or first < len(once) <= last:
            shared[buffer] = _Lifetime(buffer.bytes.fixed, 0, len(launches))
        else:
            shared[buffer] = _Lifetime(buffer.bytes.at(program.batch), first, last)
    program.shared, program.private = _place(shared, program.guard), _place(private, program.guard)


def _place(lifetimes: dict[Buffer, _Lifetime], guard: int) -> Region:
    """Largest first, each in the lowest gap that is free for all of its life."""
    offsets: dict[Buffer, int] = {}
    placed = np.zeros((len(lifetimes), 4), np.int64)
    for buffer, (size, first, last) in sorted(lifetimes.items(), key=lambda item: -item[1].size):
        room = ceil_div(size, LINE_BYTES) * LINE_BYTES + guard + _STAGGER * (size >= 4096)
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
