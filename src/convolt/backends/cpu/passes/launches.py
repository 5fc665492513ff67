"""Decides how threads share the work: a stage by parts of the batch, any other call by tasks."""

from __future__ import annotations

from convolt.backends.cpu import cost
from convolt.backends.cpu.kernels.base import pieces
from convolt.backends.cpu.kernels.moves import Border, JoinParts
from convolt.backends.cpu.passes.calls import Buffer, Call, Launch
from convolt.backends.cpu.passes.memory import ALIGNMENT
from convolt.backends.cpu.passes.stages import is_stage
from convolt.backends.cpu.target import Target


def launches(section: int, calls: list[Call], batch: int, target: Target) -> list[Launch]:
    found: list[Launch] = []
    if calls and is_stage(section):
        stage, calls = _stage(calls, batch, target)
        found.append(stage)
    for call in calls:
        fixed = cost.core.kernel_cycles(
            max(0, call.kernel.multiply_adds), _fixed_bytes([call]), target
        )
        moved = batch * _sample_bytes(call)
        after_shared = any(launch.tasks > 1 for launch in found[-2:])
        tasks = cost.sharing.task_count(
            _sample_cycles(call, target) * batch + fixed, moved, after_shared
        )
        if found and found[-1].chunk == batch and _goes_with(found[-1], call, tasks):
            found[-1].calls.append(call)
        else:
            found.append(Launch([call], 1, batch, tasks))
    for launch in found:
        for call in launch.calls:
            if size := call.kernel.scratch(target, launch.chunk):
                call.scratch = [Buffer((size,), "float32")]
    return found


def _goes_with(launch: Launch, call: Call, tasks: int) -> bool:
    """Whether the threads need not meet first. A border depends on nothing."""
    return tasks == launch.tasks == 1 or (launch.tasks > 1 and isinstance(call.kernel, Border))


def _stage(calls: list[Call], batch: int, target: Target) -> tuple[Launch, list[Call]]:
    """The stage, and the calls that then join its parts' sums."""
    sums = {x: call for call in calls for x in call.outputs if not x.batched}
    count, chunk = cost.sharing.split_batch(
        sum(_sample_cycles(call, target) for call in calls),
        _live_bytes(calls),
        _fixed_bytes(calls),
        sum(buffer.bytes for buffer in sums),
        batch,
        target,
    )
    stage, joins = Launch(calls, count, chunk), []
    for joined, call in sums.items() if count > 1 else ():
        stride = pieces(joined.bytes, ALIGNMENT) * ALIGNMENT // 4
        parts = Buffer((count, stride), "float32")
        call.outputs[call.outputs.index(joined)] = parts
        stage.per_part_buffers[parts] = 4 * stride
        join = JoinParts(joined.reduction, joined.bytes // 4, stride, count)
        joins.append(Call(join, [parts], [joined], call.label))
    return stage, joins


def _sample_cycles(call: Call, target: Target) -> float:
    return 1 + cost.core.kernel_cycles(
        max(0, -call.kernel.multiply_adds), _sample_bytes(call), target
    )


def _sample_bytes(call: Call) -> int:
    return sum(buffer.bytes for buffer in call.buffers if buffer.batched)


def _fixed_bytes(calls: list[Call]) -> int:
    return sum(x.bytes for call in calls for x in call.buffers if not x.batched)


def _live_bytes(calls: list[Call]) -> int:
    """The most that one sample holds between the first and last use of each buffer."""
    last = {buffer: call for call in calls for buffer in call.buffers}
    live: set[Buffer] = set()
    most = 1
    for call in calls:
        live.update(buffer for buffer in call.buffers if buffer.batched)
        most = max(most, sum(buffer.bytes for buffer in live))
        live = {buffer for buffer in live if last[buffer] is not call}
    return most
