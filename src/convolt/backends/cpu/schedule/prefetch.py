"""Has a stage's products fetch, while they compute, the memory that later calls will need.

One core can wait for only a few cache lines at once, too few to use the memory's bandwidth. Without
prefetching, a stage would compute and wait by turns.
"""

from __future__ import annotations

from convolt.backends.cpu import cost
from convolt.backends.cpu.ir.calls import Launch, Prefetch, ScheduledProgram


def plan_prefetches(program: ScheduledProgram) -> None:
    for launch in program.launches:
        if launch.chunk < program.batch:
            _plan(launch, program)


def _plan(stage: Launch, program: ScheduledProgram) -> None:
    calls, target = stage.calls, program.target
    room = [cost.core.prefetch_bytes(x.kernel.multiply_adds.per_sample, target) for x in calls]
    first_uses = {x: n for n, call in reversed(list(enumerate(calls))) for x in call.buffers}
    for buffer, index in reversed(first_uses.items()):
        sample = buffer.bytes.per_sample
        if buffer not in program.shared.offsets or sample * program.batch < cost.core.FAR_BYTES:
            continue
        done = 0
        # The nearest earlier product first. Then the stage's last ones, for the next chunk.
        for earlier in range(index - 1, index - 1 - len(calls), -1):
            if size := min(room[earlier], sample - done):
                start = (done + sample * (earlier < 0)) * stage.chunk
                calls[earlier].prefetches.append(Prefetch(buffer, start, size * stage.chunk))
                room[earlier] -= size
                done += size
