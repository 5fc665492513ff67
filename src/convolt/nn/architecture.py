"""An architecture: a graph of named layers between named inputs and outputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from convolt import graph
from convolt.errors import invalid, suggestion
from convolt.graph import Value
from convolt.nn.inputs import InputNode
from convolt.nn.layers import Conv, Dense, NoHead
from convolt.nn.registry import Component, each, instance
from convolt.nn.tracing import LOOKAHEAD, Layer, Scope, Trace, checked_name, unique_names


@dataclass(frozen=True)
class Node(Component):
    """One use of a layer, on the outputs of earlier nodes or on inputs."""

    name: str
    layer: Layer
    sources: tuple[str, ...]
    owner: str
    """The name under which its weights are kept. All uses of a shared layer have the same."""

    def __post_init__(self) -> None:
        self.check(name=checked_name, owner=checked_name)
        self.check(layer=instance(Layer), sources=each(instance(str)))


@dataclass(frozen=True)
class Architecture(Component):
    """Nodes are in the order they are computed."""

    inputs: tuple[InputNode, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[tuple[str, str], ...]
    """Each output's name, and its source."""

    def __post_init__(self) -> None:
        self.check(inputs=each(instance(InputNode)), nodes=each(instance(Node)))
        self.check(outputs=each(each(instance(str))))
        known: set[str] = set()
        steps = [(x.reference, ()) for x in self.inputs]
        for name, sources in [*steps, *((x.name, x.sources) for x in self.nodes)]:
            if name in known or not known.issuperset(sources):
                raise ValueError(f"{name!r} is named twice, or takes what no earlier layer gives")
            known.add(name)
        names = {checked_name("an output's name", name) for name, _ in self.outputs}
        if not (self.inputs and names and len(names) == len(self.outputs)):
            raise ValueError("a model needs inputs and outputs, each with a name of its own")
        if not known.issuperset(source for _, source in self.outputs):
            raise ValueError("an output takes what no layer gives")

    @classmethod
    def chain(cls, layers: Sequence[Layer], input_shape: Any) -> Self:
        """Layers in a row. A layer that is listed twice has two sets of weights."""
        x, names = InputNode("x", input_shape), unique_names(layers, set())
        *sources, last = [x.reference, *names]
        steps = zip(names, layers, sources, strict=True)
        nodes = tuple(Node(name, layer, (source,), name) for name, layer, source in steps)
        return cls((x,), nodes, (("output", last),))

    def trace(
        self,
        inputs: Mapping[str, Value] | None = None,
        *,
        frozen: Collection[str] = (),
        key: Value | None = None,
    ) -> Trace:
        """The graph on pixels or floats. Random keys, one a sample, turn training mode on."""
        given = {
            x.name: inputs[x.name] if inputs else graph.rows(x.name, x.shape) for x in self.inputs
        }
        result = Trace(given, training=key is not None, frozen=frozen, key=key)
        values = {x.reference: x.prepare(given[x.name]) for x in self.inputs}
        users = {source: node for node in reversed(self.nodes) for source in node.sources}
        for node in self.nodes:
            following = [node]
            while len(following) <= LOOKAHEAD and following[-1].name in users:
                following.append(users[following[-1].name])
            scope = Scope(result, node.name, node.owner, [x.layer for x in following[1:]])
            values[node.name] = scope.enter(node.layer, [values[name] for name in node.sources])
        result.outputs.update((name, values[source]) for name, source in self.outputs)
        return result

    @cached_property
    def structure(self) -> Trace:
        """Every layer and weight, with its shape."""
        return self.trace()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "structure"}

    @property
    def head(self) -> Node:
        """The last Dense, Conv or NoHead on the way to the first output."""
        wanted = {self.outputs[0][1]}
        for node in reversed(self.nodes):
            if node.name in wanted:
                if isinstance(node.layer, Dense | Conv | NoHead):
                    return node
                wanted.update(node.sources)
        raise ValueError("the model has no head: none of its own layers is a Dense or a Conv")

    @property
    def heads(self) -> set[str]:
        """The owners of the head, and of any others whose scores are added to its, as in an FCN."""
        (name, source), trace, head = self.outputs[0], self.structure, self.head
        wanted, found = {source}, {head.owner}
        products = {x.owner for x in self.nodes if isinstance(x.layer, Dense | Conv)}
        for node in (x for x in reversed(self.nodes) if x.name in wanted):
            if node.owner not in products | {head.owner}:
                wanted.update(node.sources)
            elif trace.activations[node.name].shape[-1] == trace.outputs[name].shape[-1]:
                is_last = self.downstream(node.owner) & products == {node.owner}
                found.update([node.owner] * is_last)
        return found

    def downstream(self, *owners: str) -> set[str]:
        """The owners of the weights of these layers, and of all that their outputs flow into."""
        reached: dict[str, str] = {}
        for node in self.nodes:
            if node.owner in owners or not reached.keys().isdisjoint(node.sources):
                reached[node.name] = node.owner
        return set(reached.values())

    def with_head(self, outputs: int) -> Self:
        def resized(layer: Layer) -> Layer:
            old = Dense(1, name=layer.name) if isinstance(layer, NoHead) else layer
            size: dict[str, Any] = {"units" if isinstance(old, Dense) else "filters": outputs}
            return replace(old, **size)

        heads = self.heads
        nodes = (replace(x, layer=resized(x.layer)) if x.owner in heads else x for x in self.nodes)
        return replace(self, nodes=tuple(nodes))

    def slice(self, start: int | str | None, stop: int | str | None) -> Self:
        """The nodes from `start` up to `stop`. What crosses a cut becomes an input or an output."""
        places = range(len(self.nodes))[self._place(start) : self._place(stop)]
        if not places:
            raise invalid("slice: start and stop", (start, stop), "such that some layer is left")
        inputs, renamed = self.inputs, {}
        if places.start:
            crossing = self._crossing(places.start)
            # An input that crosses was normalised before the cut, and must not be again.
            shapes = {x.reference: x.shape for x in self.inputs}
            shapes |= {name: x.shape[1:] for name, x in self.structure.activations.items()}
            inputs = tuple(
                InputNode(name, shapes[source])
                for name, source in zip(numbered("x", len(crossing)), crossing, strict=True)
            )
            renamed = {source: x.reference for source, x in zip(crossing, inputs, strict=True)}
        outputs = self.outputs
        if places.stop < len(self.nodes):
            crossing = self._crossing(places.stop)
            outputs = tuple(zip(numbered("output", len(crossing)), crossing, strict=True))
        nodes = (
            replace(node, sources=tuple(renamed.get(source, source) for source in node.sources))
            for node in self.nodes[places.start : places.stop]
        )
        return type(self)(inputs, tuple(nodes), tuple((n, renamed.get(x, x)) for n, x in outputs))

    def _place(self, cut: int | str | None) -> int | None:
        if not isinstance(cut, str):
            return cut
        names = [node.name for node in self.nodes]
        if cut not in names:
            raise ValueError(f"the model has no layer {cut!r} of its own{suggestion(cut, names)}")
        return names.index(cut)

    def _crossing(self, place: int) -> list[str]:
        """What is known before the node at this place, and is needed from there on."""
        needed = {source for node in self.nodes[place:] for source in node.sources}
        needed.update(source for _, source in self.outputs)
        known = [*(x.reference for x in self.inputs), *(x.name for x in self.nodes[:place])]
        return [name for name in known if name in needed]


def numbered(stem: str, count: int) -> list[str]:
    """Names for inputs or outputs that were given none: x alone, or x1, x2 and so on."""
    return [stem] if count == 1 else [f"{stem}{number + 1}" for number in range(count)]
