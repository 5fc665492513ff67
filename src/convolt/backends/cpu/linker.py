"""From a scheduled program to a plan: the code of each kernel, and the tables of its calls."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, repeat
from typing import NamedTuple

from convolt.backends.cpu.codegen import native
from convolt.backends.cpu.codegen.emitter import module_texts
from convolt.backends.cpu.ir.calls import Buffer, Launch, ScheduledProgram
from convolt.backends.cpu.ir.elements import Storage
from convolt.backends.cpu.kernels.base import Kernel, KernelEmitter, Prefetcher
from convolt.backends.cpu.plan import Base, Plan
from convolt.backends.cpu.target import Target
from convolt.graph.leaves import BatchSize, Constant, NamedLeaf, RowNumbers


class _Function(NamedTuple):
    """All that shapes one kernel's code."""

    kernel: Kernel
    dtypes: tuple[Storage, ...]
    alone: bool
    prefetches: int
    """How many ranges of memory it fetches for later calls."""

    def emit(self, target: Target) -> KernelEmitter:
        emitter = KernelEmitter(target, self.alone)
        as_bytes: tuple[Storage] = ("uint8",)
        buffers = emitter.buffers(self.dtypes + as_bytes * 2 * self.prefetches)
        if ends := buffers[len(self.dtypes) :]:
            work = self.kernel.multiply_adds.at(emitter.index(emitter.count))
            emitter.prefetcher = Prefetcher(emitter, ends, work)
        self.kernel.emit(emitter, buffers[: len(self.dtypes)])
        return emitter


def link(program: ScheduledProgram, threads: int = 1) -> Plan:
    functions: dict[_Function, int] = {}
    externals: dict[tuple[str, str], int] = {}
    launch_rows: list[tuple[int, ...]] = []
    calls: list[tuple[int, ...]] = []
    arguments: list[tuple[int, ...]] = []
    descriptions = []

    def argument(buffer: Buffer, offset: int, launch: Launch) -> tuple[int, int, int, int]:
        if buffer in program.private.offsets:
            return Base.PRIVATE.value, offset + program.private.offsets[buffer], 0, 0
        match buffer.source:
            case BatchSize():
                base = Base.BATCH_SIZE.value
            case RowNumbers():
                base = Base.ROW_NUMBERS.value
            case NamedLeaf(name=name) as leaf:
                base = externals.setdefault((type(leaf).__name__, name), len(Base) + len(externals))
            case _:
                base, offset = Base.SHARED.value, offset + program.shared.offsets[buffer]
        return base, offset, buffer.bytes.per_sample, launch.shard_strides.get(buffer, 0)

    for launch in program.launches:
        first = len(calls)
        for call in launch.calls:
            band, dtypes = call.band, tuple(x.dtype for x in call.buffers)
            key = _Function(
                call.kernel, dtypes, bool(band) or launch.tasks == 1, len(call.prefetches)
            )
            start = len(arguments)
            elements = chain(band.starts if band else (), repeat(0))
            arguments += [
                argument(x, next(elements) * x.element_bytes, launch) for x in call.buffers
            ]
            for x, low, size in call.prefetches:
                arguments += [argument(x, low, launch), argument(x, low + size, launch)]
            manner = (band.lines, band.part, band.start.value) if band else (0, 0, 0)
            calls.append(
                (functions.setdefault(key, len(functions)), start, len(arguments), *manner)
            )
            flops = call.kernel.flops.at(program.batch * (band.lines if band else 1))
            descriptions.append((call.label, call.kernel.title, flops))
        # Where shards keep sums, their number must not depend on the threads.
        fill = 1 if launch.shard_strides else launch.chunk
        launch_rows.append((launch.shards, launch.chunk, launch.tasks, first, len(calls), fill))

    # LLVM assembles the first modules while Python still writes the later ones.
    texts = module_texts((f"kernel{n}", x.emit(program.target)) for x, n in functions.items())
    with ThreadPoolExecutor(threads) as pool:
        code = list(pool.map(partial(native.assemble, target=program.target), texts))
    shared, private = program.shared, program.private
    return Plan(
        code=code,
        launches=launch_rows,
        calls=calls,
        arguments=arguments,
        once=len(program.sections[0].launches),
        externals=list(externals),
        constants=[
            (offset, buffer.source.data)
            for buffer, offset in shared.offsets.items()
            if isinstance(buffer.source, Constant)
        ],
        shared_bytes=shared.size,
        private_bytes=private.size,
        spans=(shared.spans, private.spans) if program.guard else (),
        descriptions=descriptions,
    )
