"""Cuts a step into sections, and says in which one each value is first known.

In a stage, a few samples at a time go through all kernels, so what passes between those never
leaves the cache. A stage ends where something needs a sum over the whole batch, as batch norm
does. Between stages, kernels run one by one. Section 0 holds what is computed only once; after it,
odd sections are stages and even ones lie between them.
"""

from __future__ import annotations

import numpy as np

from convolt.backends.cpu import cost
from convolt.backends.cpu.kernels.base import KernelOp, SecondResult
from convolt.backends.cpu.kernels.moves import Pack
from convolt.backends.cpu.kernels.winograd import Winograd
from convolt.backends.cpu.passes.invariants import invariants
from convolt.backends.cpu.passes.layout import Bytes
from convolt.backends.cpu.target import Target
from convolt.graph import Program, Value
from convolt.graph.shapes import Concat, Reduce

ONCE, FIRST = 0, 2


def is_stage(section: int) -> bool:
    return section % 2 == 1


def is_anchor(node: Value) -> bool:
    """Anchors have a place of their own; all else is computed where it is needed."""
    return isinstance(node.op, KernelOp | Reduce | Concat | Bytes)


def byte_size(node: Value) -> int:
    return node.size * np.dtype(node.dtype).itemsize


class Sections:
    def __init__(self, program: Program, batch: int, target: Target) -> None:
        self.batch, self.target = batch, target
        self.of_anchor: dict[Value, int] = {}
        self.ready: dict[Value, int] = {}
        """The first section that can use each value."""
        fixed = invariants(program)
        current = FIRST
        for node in program.nodes:
            section = max([ONCE if node in fixed else FIRST, *(self.ready[x] for x in node.inputs)])
            if isinstance(node.op, SecondResult):
                section = self.of_anchor[node.inputs[0]]
            elif is_anchor(node):
                if node.batched or any(source.batched for source in node.inputs):
                    section = max(section, current)
                    section = current = section + (is_stage(section) != self._staged(node))
                elif node not in fixed:
                    # As late as the current stage allows, so that packed weights live briefly.
                    section = max(section, current - is_stage(current))
                self.of_anchor[node] = section
            self.ready[node] = section + (is_stage(section) and not node.batched)
        self.last = current + is_stage(current)

    def _staged(self, node: Value) -> bool:
        if self.batch < cost.sharing.STAGED_BATCH or isinstance(node.op, Pack):
            return False
        if not isinstance(node.op, KernelOp) or isinstance(node.op, Winograd):
            return True
        arrays = [node, *node.inputs]
        moved = sum(byte_size(x) for x in arrays if x.batched)
        cycles = cost.core.kernel_cycles(abs(node.op.multiply_adds), moved, self.target)
        fixed = sum(byte_size(x) for x in arrays if not x.batched)
        return cost.sharing.suits_stage(cycles, fixed, self.batch, self.target)

    def home(self, node: Value, needed_in: int) -> int:
        """Where to compute a value that is no anchor."""
        ready = self.ready[node]
        if not node.batched:
            return ONCE if ready == ONCE else needed_in - is_stage(needed_in)
        # The stage just before has the inputs in its cache.
        return ready if ready == needed_in - 1 and is_stage(ready) else needed_in
