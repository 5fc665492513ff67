"""Works on the pieces of a concatenation, so that they are joined once, or not at all.

A batch norm and its activation then reach the convolutions that made the pieces. In a DenseNet they
are done on the way into the joined pictures, which saves a pass over those.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise

from convolt import graph
from convolt.graph import Program, Value
from convolt.graph.pointwise import Pointwise
from convolt.graph.shapes import Concat, Slice


def work_on_pieces(program: Program) -> Program:
    split = _splittable(program)

    def rule(node: Value, inputs: tuple[Value, ...]) -> Value:
        if node in split:
            bounds = _bounds(split[node].inputs)
            return graph.concat([node.op(*(_channels(x, *b) for x in inputs)) for b in bounds])
        if isinstance(node.op, Slice) and node.op.axis == node.ndim - 1 and _is_joined(inputs[0]):
            return _channels(inputs[0], node.op.start, node.op.stop)
        return node.with_inputs(inputs)

    return program.rewritten(rule)


def _splittable(program: Program) -> dict[Value, Value]:
    """Arithmetic on one concatenation and on weights, with that concatenation.

    Only one value of it all may be read elsewhere, since each such value is joined anew.
    """
    roots: dict[Value, Value] = {}
    read: dict[Value, set[Value]] = defaultdict(set)
    for node in program.nodes:
        root, *others = {roots.get(x) for x in node.inputs if x.batched} or {None}
        alone = isinstance(node.op, Pointwise) and not others
        if _is_joined(node):
            roots[node] = node
        elif root is not None and alone and root.shape == node.shape:
            roots[node] = root
            continue
        for x in filter(roots.__contains__, node.inputs):
            read[roots[x]].add(x)
    for x in filter(roots.__contains__, program.outputs.values()):
        read[roots[x]].add(x)
    return {x: root for x, root in roots.items() if x is not root and len(read[root]) == 1}


def _channels(x: Value, start: int, stop: int) -> Value:
    """These of a value's channels, unless it has just one to broadcast."""
    if x.shape[-1:] in ((), (1,), (stop - start,)):
        return x
    if _is_joined(x):
        for piece, (first, last) in zip(x.inputs, _bounds(x.inputs), strict=True):
            if first <= start and stop <= last:
                return _channels(piece, start - first, stop - first)
    return graph.narrow(x, -1, start, stop)


def _is_joined(x: Value) -> bool:
    return x.batched and x.op == Concat(x.ndim - 1)


def _bounds(pieces: Sequence[Value]) -> list[tuple[int, int]]:
    return list(pairwise(accumulate((x.shape[-1] for x in pieces), initial=0)))
