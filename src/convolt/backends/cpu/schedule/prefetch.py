"""Has a stage's products fetch, while they compute, the memory that later calls will need.

One core can wait for only a few cache lines at once, too few to use the memory's bandwidth. Without
prefetching, a stage would compute and wait by turns.
"""

from __future__ import annotations

from collections.abc import Iterator

from convolt.backends.cpu import cost
from convolt.backends.cpu.ir.calls import Buffer, Call, Launch, Prefetch, ScheduledProgram


def plan_prefetches(program: ScheduledProgram) -> None:
    for launch in program.launches:
        if launch.chunk < program.batch and launch.tasks == 1:
            _plan(launch, program)


def _plan(stage: Launch, program: ScheduledProgram) -> None:
    calls, target = stage.calls, program.target
    room = [
        cost.core.prefetch_bytes(
            x.kernel.multiply_adds.per_sample * (x.band.lines if x.band else 1), target
        )
        for x in calls
    ]
    for index, buffer, done, stop in reversed([*_first_uses(calls)]):
        sample = buffer.bytes.per_sample
        if buffer not in program.shared.offsets or sample * program.batch < cost.core.FAR_BYTES:
            continue
        # The nearest earlier product first. Then the stage's last ones, for the next chunk.
        for earlier in range(index - 1, index - 1 - len(calls), -1):
            if size := min(room[earlier], stop - done):
                start = (done + sample * (earlier < 0)) * stage.chunk
                calls[earlier].prefetches.append(Prefetch(buffer, start, size * stage.chunk))
                room[earlier] -= size
                done += size
    # Empty ranges let all bands of a kernel run the same code.
    most = {
        x.kernel: x.prefetches for x in sorted(calls, key=lambda x: len(x.prefetches)) if x.band
    }
    for call in (x for x in calls if x.band):
        call.prefetches += [x._replace(size=0) for x in most[call.kernel][len(call.prefetches) :]]


def _first_uses(calls: list[Call]) -> Iterator[tuple[int, Buffer, int, int]]:
    """Each call's number with a buffer, and the bytes of a sample that no earlier call touched."""
    reached: dict[Buffer, int] = {}
    for index, call in enumerate(calls):
        for number, buffer in enumerate(call.inputs + call.outputs):
            stop = buffer.bytes.per_sample
            if call.band:
                stop = min(stop, call.band.stops[number] * buffer.element_bytes)
            if stop > (start := reached.get(buffer, 0)):
                reached[buffer] = stop
                yield index, buffer, start, stop
