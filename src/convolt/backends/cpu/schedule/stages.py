"""Cuts a step into sections, and says in which one each value is first known.

A stage ends where something needs a sum over the whole batch, as batch norm does, or where a
kernel's weights are too large to go through again for each few samples.
"""

from __future__ import annotations

from convolt.backends.cpu import cost
from convolt.backends.cpu.ir.calls import Once, Section, Serial, Stage
from convolt.backends.cpu.ir.elements import bytes_of
from convolt.backends.cpu.ir.sizes import Extent
from convolt.backends.cpu.kernels.base import KernelOp, SecondResult
from convolt.backends.cpu.kernels.moves import Pack
from convolt.backends.cpu.kernels.winograd import Winograd
from convolt.backends.cpu.lowering.layout import AsBytes
from convolt.backends.cpu.target import Target
from convolt.graph import Program, Value
from convolt.graph.shapes import Concat, Reduce


class Placement:
    """After the `Once`, serial sections and stages take turns. Any of them may stay empty."""

    def __init__(self, program: Program, batch: int, target: Target) -> None:
        self.batch, self.target = batch, target
        self.sections: list[Section] = [Once(0), Serial(1)]
        self.anchors: dict[Value, Section] = {}
        """Values that are computed at one place. All others are computed where they are needed."""
        self.ready: dict[Value, Section] = {}
        """The first section that can use each value."""
        fixed, (once, first) = program.invariants, self.sections
        current = first
        for node in program.nodes:
            section = max([once if node in fixed else first, *(self.ready[x] for x in node.inputs)])
            if isinstance(node.op, SecondResult):
                section = self.anchors[node.inputs[0]]
            elif isinstance(node.op, KernelOp | Reduce | Concat | AsBytes):
                if node.batched or any(source.batched for source in node.inputs):
                    kind = Stage if self._suits_stage(node) else Serial
                    section = current = self._next(kind, max(section, current))
                elif node not in fixed:
                    # As late as the current stage allows, so that packed weights live briefly.
                    section = max(section, self._serial_before(current))
                self.anchors[node] = section
            # A sum over the batch is complete only when its stage has ended.
            is_partial = isinstance(section, Stage) and not node.batched
            self.ready[node] = self._next(Serial, section) if is_partial else section
        self._next(Serial, current)

    def home(self, node: Value, needed_in: Section) -> Section:
        """Where to compute a value that is no anchor."""
        ready = self.ready[node]
        if not node.batched:
            return ready if isinstance(ready, Once) else self._serial_before(needed_in)
        # The stage just before has the inputs in its cache.
        just_before = isinstance(ready, Stage) and ready.number + 1 == needed_in.number
        return ready if just_before else needed_in

    def _next(self, kind: type[Section], section: Section) -> Section:
        """This section if it is of that kind, and else the one after it."""
        if section is self.sections[-1] and not isinstance(section, kind):
            self.sections.append(kind(len(self.sections)))
        return section if isinstance(section, kind) else self.sections[section.number + 1]

    def _serial_before(self, section: Section) -> Section:
        return self.sections[section.number - 1] if isinstance(section, Stage) else section

    def _suits_stage(self, node: Value) -> bool:
        if self.batch < cost.sharing.STAGED_BATCH or isinstance(node.op, Pack):
            return False
        if not isinstance(node.op, KernelOp) or isinstance(node.op, Winograd):
            return True
        moved = sum((bytes_of(x.shape, x.dtype) for x in (node, *node.inputs)), Extent())
        work = node.op.multiply_adds.per_sample
        cycles = cost.core.kernel_cycles(work, moved.per_sample, self.target)
        return cost.sharing.suits_stage(cycles, moved.fixed, self.batch, self.target)
