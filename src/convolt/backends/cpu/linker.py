"""From a schedule to a plan: the code of each kernel, and the table of who calls which on what."""

from __future__ import annotations

from typing import NamedTuple

from convolt.backends.cpu import native
from convolt.backends.cpu.compiler import Schedule
from convolt.backends.cpu.emitter import module_text
from convolt.backends.cpu.kernels.base import Kernel, KernelEmitter, Prefetcher, total
from convolt.backends.cpu.passes.calls import Buffer, Launch
from convolt.backends.cpu.plan import Base, Plan
from convolt.backends.cpu.target import Target
from convolt.graph import DType
from convolt.graph.leaves import BatchSize, Constant, RowNumbers


class _Function(NamedTuple):
    """All that shapes one kernel's code."""

    kernel: Kernel
    dtypes: tuple[DType, ...]
    planned: int
    alone: bool
    ahead: tuple[int, ...]

    def emit(self, target: Target) -> KernelEmitter:
        emitter = KernelEmitter(target, self.planned, self.alone)
        as_bytes: tuple[DType] = ("uint8",)
        buffers = emitter.buffers(self.dtypes + as_bytes * len(self.ahead))
        if self.ahead:
            work = total(self.kernel.multiply_adds, self.planned)
            emitter.prefetcher = Prefetcher(emitter, buffers[len(self.dtypes) :], self.ahead, work)
        self.kernel.emit(emitter, buffers[: len(self.dtypes)])
        return emitter


def link(schedule: Schedule) -> Plan:
    functions: dict[_Function, int] = {}
    externals: dict[tuple[str, str], int] = {}
    launch_rows: list[tuple[int, ...]] = []
    calls: list[tuple[int, ...]] = []
    arguments: list[tuple[int, ...]] = []
    descriptions = []
    for launch in schedule.once + schedule.step:
        first = len(calls)
        for call in launch.calls:
            planned = launch.chunk if any(x.batched for x in call.buffers) else 1
            dtypes, ahead = tuple(x.dtype for x in call.buffers), tuple(x.size for x in call.ahead)
            key = _Function(call.kernel, dtypes, planned, launch.tasks == 1, ahead)
            start = len(arguments)
            for buffer, offset in [*((x, 0) for x in call.buffers), *(x[:2] for x in call.ahead)]:
                arguments.append(_argument(buffer, offset, launch, schedule, externals))
            calls.append((functions.setdefault(key, len(functions)), start, len(arguments)))
            flops = total(call.kernel.flops, schedule.batch)
            descriptions.append((call.label, call.kernel.title, flops))
        launch_rows.append((launch.parts, launch.chunk, launch.tasks, first, len(calls)))

    emitters = {f"kernel{n}": function.emit(schedule.target) for function, n in functions.items()}
    shared, private = schedule.shared, schedule.private
    return Plan(
        code=native.assemble(module_text(emitters), schedule.target),
        launches=launch_rows,
        calls=calls,
        arguments=arguments,
        once=len(schedule.once),
        externals=list(externals),
        constants=[
            (offset, buffer.source.data)
            for buffer, offset in shared.offsets.items()
            if isinstance(buffer.source, Constant)
        ],
        shared_bytes=shared.size,
        private_bytes=private.size,
        spans=(shared.spans, private.spans) if schedule.guard else (),
        descriptions=descriptions,
    )


def _argument(
    buffer: Buffer,
    offset: int,
    launch: Launch,
    schedule: Schedule,
    externals: dict[tuple[str, str], int],
) -> tuple[int, int, int, int]:
    per_sample = buffer.bytes if buffer.batched else 0
    if buffer in schedule.private.offsets:
        return Base.PRIVATE.value, schedule.private.offsets[buffer], 0, 0
    if buffer in schedule.shared.offsets:
        per_part = launch.per_part_buffers.get(buffer, 0)
        return Base.SHARED.value, schedule.shared.offsets[buffer] + offset, per_sample, per_part
    match buffer.source:
        case BatchSize():
            base = Base.BATCH_SIZE.value
        case RowNumbers():
            base = Base.ROW_NUMBERS.value
        case named:
            name = type(named).__name__, vars(named)["name"]
            base = externals.setdefault(name, len(Base) + len(externals))
    return base, 0, per_sample, 0
