"""A plan, loaded and bound to a device's variables."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

import numpy as np

from convolt.backends.cpu.codegen import native
from convolt.backends.cpu.ir.elements import INT32, bytes_of
from convolt.backends.cpu.plan import Base, LaunchField, Plan
from convolt.backends.cpu.runtime.arena import Arena, address_of
from convolt.backends.cpu.runtime.records import RunField
from convolt.backends.cpu.runtime.team import shared_team
from convolt.backends.cpu.target import Target
from convolt.backends.device import Arrays, Executable, KernelTime, require_layout
from convolt.graph import Array, Program
from convolt.machine import available_cores


@dataclass
class Variables:
    arrays: dict[str, Array] = field(default_factory=dict)
    revision: int = 0
    """Counts changes, so that what was computed from the variables is known to be stale."""


class CpuExecutable(Executable):
    def __init__(
        self,
        program: Program,
        batch: int,
        plan: Plan,
        target: Target,
        variables: Variables,
        threads: int,
    ) -> None:
        super().__init__(program, batch)
        self._plan, self._variables, self._threads = plan, variables, threads
        self._target, self._revision = target, -1
        self._library = native.Library(plan.code, target)
        self._arena = Arena(plan, threads)
        self._batch_size = np.zeros(1, np.float32)
        self._slots = {key: slot for slot, key in enumerate(plan.externals, len(Base))}
        self._bases, self._advances = np.zeros((2, len(Base) + len(plan.externals)), np.int64)
        self._bases[: Base.ROW_NUMBERS] = [
            address_of(x) for x in (self._arena.private, self._arena.shared, self._batch_size)
        ]
        self._advances[Base.ROW_NUMBERS] = INT32.bytes * batch
        for kind, leaves in (("Output", program.outputs), ("Argument", program.arguments)):
            for name, leaf in leaves.items():
                if slot := self._slots.get((kind, name)):
                    self._advances[slot] = bytes_of(leaf.shape, leaf.dtype).at(batch)

        calls = [(self._library.address(f"kernel{n}"), *rest) for n, *rest in plan.calls]
        self._tables = [np.array(rows, np.int64) for rows in (plan.launches, calls, plan.arguments)]
        self._record = record = np.zeros(len(RunField), np.int64)
        record[: RunField.MOVING_BASES] = [
            address_of(x) for x in (*self._tables, self._bases, self._advances)
        ]
        record[RunField.MOVING_BASES] = len(self._bases)
        record[RunField.PRIVATE_BYTES] = self._arena.private_bytes
        record[RunField.ADDRESS_LIST] = plan.private_bytes
        record[RunField.BATCH] = batch
        self._address = address_of(record)

    def _run(self, tables: Arrays, order: Array, arguments: Arrays) -> dict[str, Array]:
        self._prepare()
        outputs = self.empty_outputs(len(order))
        self._bases[Base.ROW_NUMBERS] = address_of(order)
        self._bind(TableAddress=tables, Argument=arguments, Output=outputs)
        if self.program.updates:
            self._revision = self._variables.revision = self._revision + 1
        self._drive(self._plan.once, len(self._plan.launches), len(order))
        return outputs

    def _prepare(self) -> None:
        """After variables have changed: find them again, and pack and fold the fixed ones."""
        if self._revision == self._variables.revision:
            return
        arrays = self._variables.arrays
        for name, leaf in self.program.variables.items():
            require_layout(f"variable {name!r}", arrays[name], leaf.shape, leaf.dtype)
        self._bind(Variable=arrays)
        self._drive(0, self._plan.once, 1)
        self._revision = self._variables.revision

    def _bind(self, **kinds: Arrays) -> None:
        for kind, arrays in kinds.items():
            for name, array in arrays.items():
                if slot := self._slots.get((kind, name)):
                    self._bases[slot] = address_of(array)

    def _drive(self, first: int, end: int, rows: int) -> None:
        self._record[RunField.FIRST_LAUNCH : RunField.BATCH] = first, end, rows
        shared_team(self._threads).run(self._address)
        if self._plan.spans:
            self._arena.check_guards()

    def peak_flops(self) -> float:
        from convolt.backends.cpu.peak import multiply_add_peak

        return multiply_add_peak(self._target) * min(self._threads, available_cores())

    def profile(
        self, tables: Arrays, order: Array, arguments: Arrays | None = None
    ) -> list[KernelTime]:
        plan = self._plan
        self._prepare()
        clocks = np.zeros(self._threads * len(plan.calls) + len(plan.launches), np.int64)
        self._record[RunField.CLOCKS : RunField.COUNT] = address_of(clocks), len(plan.calls)
        try:
            start = time.perf_counter()
            self.run(tables, order, arguments)
            seconds = (time.perf_counter() - start) * self.batch / max(len(order), self.batch)
        finally:
            self._record[RunField.CLOCKS] = 0
        by_call, by_launch = np.split(clocks, [self._threads * len(plan.calls)])
        by_call = by_call.reshape(self._threads, -1).sum(axis=0) + 1
        times = []
        # The calls of a stage run side by side, so they share its time by their own ticks.
        for launch, ticks in zip(plan.launches[plan.once :], by_launch[plan.once :], strict=True):
            calls = slice(launch[LaunchField.FIRST_CALL], launch[LaunchField.END_CALL])
            shares = by_call[calls] / by_call[calls].sum() * ticks / max(1, by_launch.sum())
            totals: dict[tuple[str, str], Array] = {}  # A kernel in bands has many calls.
            for (layer, kernel, flops), share in zip(plan.descriptions[calls], shares, strict=True):
                totals.setdefault((layer, kernel), np.zeros(2))[:] += share * seconds, flops
            times += [KernelTime(*names, *sums.tolist()) for names, sums in totals.items()]
        return times
