"""Has a stage's products fetch, while they compute, the memory that later calls will need.

A core alone cannot wait on enough lines at once to use the memory's bandwidth, so without this a
stage would compute and wait by turns.
"""

from __future__ import annotations

from collections.abc import Container

from convolt.backends.cpu import cost
from convolt.backends.cpu.passes.calls import Ahead, Buffer, Launch
from convolt.backends.cpu.target import Target


def plan_prefetches(stage: Launch, shared: Container[Buffer], batch: int, target: Target) -> None:
    calls = stage.calls
    room = [cost.core.prefetch_bytes(call.kernel.multiply_adds, target) for call in calls]
    first_uses = {
        x: index for index, call in reversed(list(enumerate(calls))) for x in call.buffers
    }
    for buffer, index in reversed(first_uses.items()):
        if buffer not in shared or not buffer.batched or buffer.bytes * batch < cost.core.FAR_BYTES:
            continue
        done = 0
        # The nearest earlier product first; past the stage's start lies the chunk before.
        for earlier in range(index - 1, index - 1 - len(calls), -1):
            if size := min(room[earlier], buffer.bytes - done):
                start = (done + buffer.bytes * (earlier < 0)) * stage.chunk
                calls[earlier].ahead.append(Ahead(buffer, start, size * stage.chunk))
                room[earlier] -= size
                done += size
