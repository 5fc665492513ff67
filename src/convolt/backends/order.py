"""Orders a program's work by what depends on what, however Python happened to build the graph."""

from __future__ import annotations

from convolt.graph import Program, Value
from convolt.graph.pooling import PoolGradient
from convolt.graph.products import ConvInputGradient, ConvOp, MatMul
from convolt.graph.shapes import Reduce

_EAGER = Reduce, ConvInputGradient, PoolGradient


def ordered(program: Program) -> Program:
    """Reductions and gradients run as early as they can, while their inputs are in the cache.

    All else runs when it is first needed. An input gradient follows the gradients of its layer's
    weights, which read the same upstream gradient.
    """
    depth: dict[Value, int] = {}  # The most products and sums over the batch on a path to each.
    urgency: dict[Value, tuple[int, bool, bool]] = {}
    for node in program.nodes:
        before = max((depth[x] for x in node.inputs), default=0)
        reads_batch = any(x.batched for x in node.inputs)
        sums_batch = reads_batch and not node.batched
        is_product = isinstance(node.op, MatMul | ConvOp)
        depth[node] = before + (sums_batch or (reads_batch and is_product))
        if sums_batch or (before and reads_batch and isinstance(node.op, _EAGER)):
            urgency[node] = before, is_product, is_product and node.batched
    return Program(program.outputs, program.updates, sorted(urgency, key=urgency.__getitem__))
