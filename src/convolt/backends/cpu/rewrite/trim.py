"""Computes only the part of a value that is read, where all its readers take the same slice.

A transformer that answers from its class token then works out no other token in its last block.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from convolt import graph
from convolt.backends.cpu.ir.sizes import strides_of
from convolt.graph import Program, Value
from convolt.graph.pointwise import Pointwise
from convolt.graph.products import MatMul
from convolt.graph.shapes import Reduce, Reshape, Slice, Transpose, resized


class _Part(NamedTuple):
    axis: int
    start: int
    stop: int


def trim(program: Program) -> Program:
    read: dict[Value, set[_Part | None]] = defaultdict(set)  # None is the whole.
    read.update((x, {None}) for x in [*program.outputs.values(), *program.updates.values()])
    needs: dict[Value, list[_Part | None]] = {}
    trimmed: dict[Value, _Part] = {}
    for node in reversed(program.nodes):
        part = next(iter(read[node])) if len(read[node]) == 1 else None
        if isinstance(node.op, Slice):
            needs[node] = [_Part(node.op.axis, node.op.start, node.op.stop)]
        elif part and (axes := _input_axes(node, part.axis)):
            needs[node] = [None if axis is None else part._replace(axis=axis) for axis in axes]
            trimmed[node] = part
        else:
            needs[node] = [None] * len(node.inputs)
        for source, need in zip(node.inputs, needs[node], strict=True):
            read[source].add(need)

    def rule(node: Value, inputs: tuple[Value, ...]) -> Value:
        operands = tuple(
            graph.narrow(x, *need) if need and source not in trimmed else x
            for x, source, need in zip(inputs, node.inputs, needs[node], strict=True)
        )
        if isinstance(node.op, Slice):
            return operands[0]
        if isinstance(node.op, Reshape) and (own := trimmed.get(node)):
            return graph.reshape(operands[0], resized(node.shape, own.axis, own.stop - own.start))
        return node.with_inputs(operands)

    return program.rewritten(rule) if trimmed else program


def _input_axes(node: Value, axis: int) -> list[int | None]:
    """Each input's axis that runs along this one, or None. Empty if the node cannot be trimmed."""
    match node.op:
        case Pointwise():
            places = ((x, axis - node.ndim + x.ndim) for x in node.inputs)
            return [at if at >= 0 and x.shape[at] > 1 else None for x, at in places]
        case Reduce(_, axes, keepdims=True) if axis not in axes:
            return [axis]
        case Transpose(axes):
            return [axes[axis]]
        case MatMul(transpose_a=False) if axis == node.ndim - 2:
            return [axis, None]
        case Reshape():
            old = [*zip(node.inputs[0].shape, strides_of(node.inputs[0].shape), strict=True)]
            own = node.shape[axis], strides_of(node.shape)[axis]
            return [old.index(own)] if own in old else []
    return []
