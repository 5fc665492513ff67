"""A program: the graph of one step, as backends take it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TypeVar

from convolt.graph.differentiation import CustomGradient
from convolt.graph.leaves import Argument, Rows, Variable
from convolt.graph.value import GraphError, Value, ancestors, labelled

_Named = TypeVar("_Named", Variable, Argument, Rows)


class Program:
    """Named outputs, and the values that named variables take when the step ends.

    Everything in a step reads the variables as they were when it began.
    """

    def __init__(
        self, outputs: Mapping[str, Value], updates: Mapping[Value, Value] | None = None
    ) -> None:
        self.outputs = dict(outputs)
        self.updates = dict(updates or {})
        for target, new in self.updates.items():
            if not isinstance(target.op, Variable):
                raise GraphError(f"only a variable can be updated, not {target}")
            if (target.shape, target.dtype) != (new.shape, new.dtype):
                raise GraphError(f"cannot update {target.op.name!r}, {target}, with {new}")
        self.nodes = ancestors([*self.outputs.values(), *self.updates, *self.updates.values()])
        self.variables = self._leaves(Variable)
        self.arguments = self._leaves(Argument)
        self.tables = self._leaves(Rows)

    def _leaves(self, kind: type[_Named]) -> dict[str, _Named]:
        found: dict[str, _Named] = {}
        for node in self.nodes:
            if isinstance(node.op, kind) and found.setdefault(node.op.name, node.op) != node.op:
                raise GraphError(f"{node.op.name!r} names two values of different shape or type")
        return found

    @cached_property
    def updated(self) -> dict[str, Value]:
        """The updates, by the variable's name."""
        return {x.op.name: new for x, new in self.updates.items() if isinstance(x.op, Variable)}

    @cached_property
    def digest(self) -> str:
        """A hash that is equal for equal programs, in any process."""
        place = {node: index for index, node in enumerate(self.nodes)}
        parts: list[object] = [
            (None if isinstance(x.op, CustomGradient) else x.op, x.label, *map(place.get, x.inputs))
            for x in self.nodes
        ]
        parts += [[(name, place[x]) for name, x in d.items()] for d in (self.outputs, self.updated)]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def rewritten(self, rule: Callable[[Value, tuple[Value, ...]], Value]) -> Program:
        """A copy in which `rule(node, new_inputs)` has replaced each node, in order."""
        new: dict[Value, Value] = {}
        for node in self.nodes:
            with labelled(node.label):
                new[node] = rule(node, tuple(new[source] for source in node.inputs))
        return Program(
            {name: new[value] for name, value in self.outputs.items()},
            {new[target]: new[value] for target, value in self.updates.items()},
        )

    def simplified(self) -> Program:
        """A copy with only primitives, in which nothing is computed twice."""
        made: dict[object, Value] = {}

        def share(node: Value, inputs: tuple[Value, ...]) -> Value:
            if isinstance(node.op, CustomGradient):
                return inputs[0]
            key = (node.op, inputs)
            if key not in made:
                made[key] = node.op(*inputs)
            return made[key]

        return self.rewritten(share)
