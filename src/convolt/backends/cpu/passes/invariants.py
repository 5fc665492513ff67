"""Finds the values that are the same in every step, and so are computed once."""

from __future__ import annotations

from convolt.graph import Program, Value
from convolt.graph.leaves import Constant, Leaf, Variable


def invariants(program: Program) -> set[Value]:
    """The values made only of constants, and of variables that the program does not update."""
    found: set[Value] = set()
    for node in program.nodes:
        match node.op:
            case Variable(name=name):
                same = name not in program.updated
            case Leaf():
                same = isinstance(node.op, Constant)
            case _:
                same = not node.batched and found.issuperset(node.inputs)
        if same:
            found.add(node)
    return found
