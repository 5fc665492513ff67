"""Uses the linearity of convolution to do less of it."""

from __future__ import annotations

from collections.abc import Iterator

from convolt import graph
from convolt.graph import Program, Value, Window
from convolt.graph.pointwise import Pointwise
from convolt.graph.pooling import Pool
from convolt.graph.products import Conv
from convolt.graph.shapes import pad


def pool_first(program: Program) -> Program:
    """An average of a 1×1 convolution's results is the convolution of the averages."""

    def rule(node: Value, inputs: tuple[Value, ...]) -> Value:
        if isinstance(node.op, Pool) and node.op.function == "sum":
            (source,) = node.inputs
            plain = isinstance(source.op, Conv) and source.op.window == Window((1, 1))
            if plain and program.users[source] == 1 and 2 * node.size <= source.size:
                x, kernel = inputs[0].inputs
                with graph.labelled(source.label):
                    return source.op(node.op(x), kernel)
        return node.with_inputs(inputs)

    return program.rewritten(rule)


def merge_branches(program: Program) -> Program:
    """Convolutions of the same pictures whose results are added become one, as in a RepVGG."""
    new: dict[Value, Value] = {}
    sums = {x for x in program.nodes if x.op == Pointwise("add") and x.batched}
    partial = {x for total in sums for x in total.inputs if x in sums and program.users[x] == 1}

    def terms(total: Value) -> Iterator[Value]:
        pending = [*total.inputs[::-1]]
        while pending:
            if (x := pending.pop()) in partial:
                pending += x.inputs[::-1]
            else:
                yield x

    def is_branch(x: Value) -> bool:
        alone = isinstance(x.op, Conv) and program.users[x] == 1
        return alone and x.inputs[1] in program.invariants

    def rule(node: Value, inputs: tuple[Value, ...]) -> Value:
        new[node] = node.with_inputs(inputs)
        if node not in sums or node in partial:
            return new[node]
        parts = list(terms(node))
        branches = sorted(filter(is_branch, parts), key=lambda x: -x.inputs[1].size)
        if merged := [x for x in branches[1:] if _place(x, branches[0]) is not None]:
            main = branches[0]
            x, kernel = new[main].inputs
            for branch in merged:
                small = new[branch].inputs[1]
                for axis, start in enumerate(_place(branch, main) or ()):
                    small = pad(small, axis, start, kernel.shape[axis])
                kernel = kernel + small
            with graph.labelled(main.label):
                product = main.op(x, kernel)
            others = (new[x] for x in parts if x not in {main, *merged})
            new[node] = sum(others, product)
        return new[node]

    return program.rewritten(rule)


def _place(branch: Value, main: Value) -> tuple[int, ...] | None:
    """Where the branch's kernel lies within the main one's, if it does."""
    small, large = branch.op, main.op
    assert isinstance(small, Conv) and isinstance(large, Conv)
    a, b = small.window, large.window
    same = branch.inputs[0] is main.inputs[0] and branch.shape == main.shape
    if not same or (small.groups, a.stride) != (large.groups, b.stride):
        return None
    starts = tuple(b.padding[axis][0] - a.padding[axis][0] for axis in (0, 1))
    inside = all(0 <= starts[axis] <= b.size[axis] - a.size[axis] for axis in (0, 1))
    return starts if inside and a.dilation == b.dilation == (1, 1) else None
