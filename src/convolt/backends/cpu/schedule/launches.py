"""Decides how threads share the work: a stage by shards of the batch, any other call by tasks."""

from __future__ import annotations

from convolt.backends.cpu import cost
from convolt.backends.cpu.ir.calls import Buffer, Call, Launch, ScheduledProgram, Stage
from convolt.backends.cpu.ir.elements import FLOAT32
from convolt.backends.cpu.ir.sizes import Extent, ceil_div
from convolt.backends.cpu.kernels.base import LINE_BYTES
from convolt.backends.cpu.kernels.moves import Border, JoinShards
from convolt.backends.cpu.target import Target


def plan_launches(program: ScheduledProgram) -> None:
    batch, target = program.batch, program.target
    for section in program.sections:
        launches, calls = section.launches, section.calls
        if calls and isinstance(section, Stage):
            stage, calls = _stage(calls, batch, target)
            launches.append(stage)
        for call in calls:
            moved = _bytes(call)
            cycles = cost.core.kernel_cycles(call.kernel.multiply_adds.fixed, moved.fixed, target)
            cycles += _sample_cycles(call, target) * batch
            after_shared = any(launch.tasks > 1 for launch in launches[-2:])
            tasks = cost.sharing.task_count(cycles, moved.per_sample * batch, after_shared)
            if launches and launches[-1].chunk == batch and _goes_with(launches[-1], call, tasks):
                launches[-1].calls.append(call)
            else:
                launches.append(Launch([call], 1, batch, tasks))


def _goes_with(launch: Launch, call: Call, tasks: int) -> bool:
    """Whether no barrier is needed first: one thread does both, or the call reads nothing."""
    return tasks == launch.tasks == 1 or (launch.tasks > 1 and isinstance(call.kernel, Border))


def _stage(calls: list[Call], batch: int, target: Target) -> tuple[Launch, list[Call]]:
    """The stage, and the calls that then join its shards' sums."""
    sums = {x: call for call in calls for x in call.outputs if not x.batched}
    count, chunk = cost.sharing.split_batch(
        sum(_sample_cycles(call, target) for call in calls),
        _live_bytes(calls),
        sum(_bytes(call).fixed for call in calls),
        sum(buffer.bytes.fixed for buffer in sums),
        batch,
        target,
    )
    stage, joins = Launch(calls, count, chunk), []
    for joined, call in sums.items() if count > 1 else ():
        stride_bytes = ceil_div(joined.bytes.fixed, LINE_BYTES) * LINE_BYTES
        size, stride = joined.bytes.fixed // FLOAT32.bytes, stride_bytes // FLOAT32.bytes
        partial = Buffer((count, stride), joined.dtype)
        call.outputs[call.outputs.index(joined)] = partial
        stage.shard_strides[partial] = stride_bytes
        join = JoinShards(joined.reduction, size, stride, count)
        joins.append(Call(join, [partial], [joined], call.label))
    return stage, joins


def _sample_cycles(call: Call, target: Target) -> float:
    work = call.kernel.multiply_adds.per_sample
    return 1 + cost.core.kernel_cycles(work, _bytes(call).per_sample, target)


def _bytes(call: Call) -> Extent:
    return sum((buffer.bytes for buffer in call.buffers), Extent())


def _live_bytes(calls: list[Call]) -> int:
    """The most that one sample holds between the first and last use of each buffer."""
    last = {buffer: call for call in calls for buffer in call.buffers}
    live: set[Buffer] = set()
    most = 1
    for call in calls:
        live.update(call.buffers)
        most = max(most, sum(buffer.bytes.per_sample for buffer in live))
        live = {buffer for buffer in live if last[buffer] is not call}
    return most
