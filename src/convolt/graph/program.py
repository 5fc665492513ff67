"""A program: the graph of one step, as backends take it."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from functools import cached_property
from typing import TypeVar

from convolt.graph.differentiation import Composite, Mark
from convolt.graph.leaves import Argument, Constant, Leaf, Rows, Variable
from convolt.graph.value import GraphError, Value, ancestors, labelled

_Named = TypeVar("_Named", Variable, Argument, Rows)


class Program:
    """Named outputs, and the values that named variables take when the step ends.

    Everything in a step reads the variables as they were when it began. `nodes` is in the order
    of execution: first what `leading` lists, then the rest, each just after its inputs.
    """

    def __init__(
        self,
        outputs: Mapping[str, Value],
        updates: Mapping[Value, Value] | None = None,
        leading: Iterable[Value] = (),
    ) -> None:
        self.outputs = dict(outputs)
        self.updates = dict(updates or {})
        for target, new in self.updates.items():
            if not isinstance(target.op, Variable):
                raise GraphError(f"only a variable can be updated, not {target}")
            if (target.shape, target.dtype) != (new.shape, new.dtype):
                raise GraphError(f"cannot update {target.op.name!r}, {target}, with {new}")
        self.nodes = ancestors([*self.outputs.values(), *self.updates.values(), *self.updates])
        if leading:
            self.nodes = ancestors([*filter(set(self.nodes).__contains__, leading), *self.nodes])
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
    def users(self) -> Counter[Value]:
        """How often each value is read: by a node, as an output or as an update."""
        sources = (source for node in self.nodes for source in node.inputs)
        return Counter([*sources, *self.outputs.values(), *self.updates.values()])

    @cached_property
    def invariants(self) -> set[Value]:
        """The values that are the same in every step: of constants and unchanged variables."""
        found: set[Value] = set()
        for node in self.nodes:
            if isinstance(node.op, Variable):
                same = node.op.name not in self.updated
            else:
                same = isinstance(node.op, Constant) or not isinstance(node.op, Leaf)
            if same and not node.batched and found.issuperset(node.inputs):
                found.add(node)
        return found

    @cached_property
    def digest(self) -> str:
        """A hash that is equal for equal programs, in any process."""
        place = {node: index for index, node in enumerate(self.nodes)}
        parts: list[object] = [(x.op, x.label, *map(place.get, x.inputs)) for x in self.nodes]
        parts += [[(name, place[x]) for name, x in d.items()] for d in (self.outputs, self.updated)]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def rewritten(self, rule: Callable[[Value, tuple[Value, ...]], Value | list[Value]]) -> Program:
        """A copy in the same order, in which `rule(node, new_inputs)` has replaced each node.

        A rule may give a list: its last value replaces the node, and the others run just before.
        """
        new: dict[Value, Value] = {}
        order: list[Value] = []
        for node in self.nodes:
            with labelled(node.label):
                made = rule(node, tuple(new[source] for source in node.inputs))
            order += [made] if isinstance(made, Value) else made
            new[node] = order[-1]
        return Program(
            {name: new[value] for name, value in self.outputs.items()},
            {new[target]: new[value] for target, value in self.updates.items()},
            order,
        )

    def simplified(self, keep: Container[str] = ()) -> Program:
        """A copy that computes nothing twice, with only primitives and the composites in `keep`."""
        made: dict[object, Value] = {}

        def share(node: Value, inputs: tuple[Value, ...]) -> Value:
            if isinstance(op := node.op, Mark) and not (
                isinstance(op, Composite) and op.name in keep
            ):
                return inputs[0]
            key = (node.op, inputs)
            if key not in made:
                made[key] = node.with_inputs(inputs)
            return made[key]

        return self.rewritten(share)
