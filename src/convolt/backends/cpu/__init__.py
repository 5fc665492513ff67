"""The CPU backend: compiles a program into machine code made for it and for this processor."""

from __future__ import annotations

import marshal
import os

import numpy as np

from convolt import machine
from convolt.backends.cpu import code_cache
from convolt.backends.cpu.ir.elements import bytes_of
from convolt.backends.cpu.plan import Plan
from convolt.backends.cpu.runtime.arena import aligned, arena_bytes
from convolt.backends.cpu.runtime.executable import CpuExecutable, Variables
from convolt.backends.cpu.target import default_target
from convolt.backends.device import Device
from convolt.graph import Array, Program

PRECISIONS = ("float32", "mixed")
MOST_THREADS = 1024
GUARD_BYTES = 512


class CpuDevice(Device):
    def __init__(self, threads: int | None = None, precision: str = "float32") -> None:
        if precision not in PRECISIONS:
            raise ValueError(f'on "cpu", precision is {" or ".join(PRECISIONS)}, not {precision!r}')
        if threads is not None and threads not in range(1, MOST_THREADS + 1):
            raise ValueError(f"threads must be from 1 to {MOST_THREADS}, not {threads!r}")
        self.threads = int(threads or machine.available_cores())
        self.target = default_target(mixed=precision == "mixed")
        self.guard = GUARD_BYTES if os.environ.get("CONVOLT_GUARD") else 0
        self._variables = Variables()

    def write(self, name: str, array: Array) -> None:
        array = np.asarray(array)
        self._variables.revision += 1
        stored = self._variables.arrays.get(name)
        if stored is None or (stored.shape, stored.dtype) != (array.shape, array.dtype):
            stored = aligned(array.shape, array.dtype)
        stored[...] = array
        self._variables.arrays[name] = stored

    def read(self, name: str) -> Array:
        return self._variables.arrays[name].copy()

    def remove(self, name: str) -> None:
        self._variables.revision += 1
        del self._variables.arrays[name]

    def compile(self, program: Program, batch: int) -> CpuExecutable:
        def build() -> bytes:
            from convolt.backends.cpu import compiler, linker

            schedule = compiler.schedule(program, batch, self.target, self.guard)
            self._require_room(program, batch, schedule.shared.size, schedule.private.size)
            return marshal.dumps(tuple(linker.link(schedule, self.threads)))

        key = program.digest, batch, self.target, self.guard
        built = build() if os.environ.get("CONVOLT_DUMP") else code_cache.cached(key, build)
        plan = Plan(*marshal.loads(built))
        self._require_room(program, batch, plan.shared_bytes, plan.private_bytes)
        return CpuExecutable(program, batch, plan, self.target, self._variables, self.threads)

    def _require_room(self, program: Program, batch: int, shared: int, private: int) -> None:
        """Refuse a step that cannot fit, and find a batch size that can."""
        unwritten = [x for x in program.variables.values() if x.name not in self._variables.arrays]
        variables = sum(bytes_of(leaf.shape, leaf.dtype).fixed for leaf in unwritten)
        available = machine.available_memory()
        needed = variables + arena_bytes(shared, private, self.threads)
        if needed <= available:
            return
        from convolt.backends.cpu.compiler import schedule

        advice = "no batch size fits: use smaller pictures or a smaller network"
        for smaller in (1 << power for power in reversed(range((batch - 1).bit_length()))):
            planned = schedule(program, smaller, self.target)
            arena = arena_bytes(planned.shared.size, planned.private.size, self.threads)
            if variables + arena <= 0.9 * available:
                advice = f"batch_size={smaller} fits"
                break
        raise MemoryError(
            f"a batch of {batch} needs {needed / 1e9:,.1f} GB of memory, "
            f"and {available / 1e9:,.1f} GB is available; {advice}"
        )
