"""Writing a network as a graph: from `Input`, through calls of layers, to an architecture."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from convolt import graph
from convolt.errors import invalid
from convolt.graph import BATCH, Shape, format_shape
from convolt.nn.architecture import Architecture, Node, numbered
from convolt.nn.inputs import InputNode, sample_shape
from convolt.nn.layers import Scale
from convolt.nn.merging import Add, Multiply
from convolt.nn.tracing import Layer, Scope, Trace, fresh_name, unique_names

Symbols: TypeAlias = "Symbol | Sequence[Symbol] | Mapping[str, Symbol]"

_serials = itertools.count()


class Symbol:
    """What a layer will give, while a network is being written. `shape[0]` is the batch."""

    def __init__(self, shape: Shape, layer: Layer | None, sources: Sequence[Symbol] = ()) -> None:
        self.shape, self.layer, self.sources = shape, layer, sources
        self.serial = next(_serials)

    def __repr__(self) -> str:
        return f"<{self.layer or 'Input'} {format_shape(self.shape)}>"

    def __add__(self, other: Symbol) -> Symbol:
        return Add()([self, other])

    def __sub__(self, other: Symbol) -> Symbol:
        return self + Scale(-1)(other)

    def __mul__(self, other: Symbol | float) -> Symbol:
        return Multiply()([self, other]) if isinstance(other, Symbol) else Scale(other)(self)

    __rmul__ = __mul__


class Input(Symbol):
    """An input of a network, on which layers are called.

    Args:
        shape: that of one sample, such as (height, width, channels).
        name: for passing inputs by name, and in the ONNX file. By default x, or x1, x2 and so on.
    """

    def __init__(self, shape: Sequence[int], name: str | None = None) -> None:
        super().__init__((BATCH, *sample_shape("Input: shape", shape)), None)
        self.name = name


def call(layer: Layer, x: Any) -> Symbol:
    """The layer is traced at once, so that a wrong shape is refused on the line that has it."""
    sources = _symbols(f"what {layer} is called on", x)
    (name,) = unique_names([layer], set())
    values = [graph.rows("x", source.shape[1:]) for source in sources]
    return Symbol(Scope(Trace({}), name, name).enter(layer, values).shape, layer, sources)


def between(inputs: Symbols, outputs: Symbols) -> Architecture:
    """The layers that lead from some inputs to some outputs. A layer called twice is shared."""
    starts, ends = _symbols("Model: inputs", inputs), _symbols("Model: outputs", outputs)
    reached = _ancestors(ends)
    if Counter(starts) != Counter(x for x in reached if not x.layer):
        raise invalid(
            "Model: inputs",
            inputs,
            "the Inputs that the outputs come from, once each, and no others",
        )
    keys = (
        inputs if isinstance(inputs, Mapping) else [x.name for x in starts if isinstance(x, Input)]
    )
    usual = zip(starts, keys, numbered("x", len(starts)), strict=True)
    first = [InputNode(key or name, x.shape[1:]) for x, key, name in usual]
    names = {x: node.reference for x, node in zip(starts, first, strict=True)}

    taken: set[str] = set()
    layers = {id(x.layer): x.layer for x in reached if x.layer}
    owners = dict(zip(layers, unique_names(list(layers.values()), taken), strict=True))
    nodes, uses = [], Counter[str]()
    for x in reached:
        if x.layer:
            owner = owners[id(x.layer)]
            uses[owner] += 1
            again = uses[owner] > 1
            names[x] = (
                fresh_name(f"{owner}-", taken, itertools.count(uses[owner])) if again else owner
            )
            nodes.append(Node(names[x], x.layer, tuple(names[one] for one in x.sources), owner))

    sources = [names[x] for x in ends]
    titles = ["output"] if len(ends) == 1 else [x.removeprefix("input:") for x in sources]
    titles = list(outputs) if isinstance(outputs, Mapping) else titles
    return Architecture(tuple(first), tuple(nodes), tuple(zip(titles, sources, strict=True)))


def are_symbols(x: Any) -> bool:
    return any(isinstance(one, Symbol) for one in _listed(x))


def _symbols(what: str, x: Any) -> list[Symbol]:
    if not (listed := _listed(x)) or not all(isinstance(one, Symbol) for one in listed):
        raise invalid(what, x, "a convolt.Input, what a layer gave for one, or a list of those")
    return listed


def _listed(x: Any) -> list[Any]:
    return list(x.values() if isinstance(x, Mapping) else x if isinstance(x, list | tuple) else [x])


def _ancestors(ends: Sequence[Symbol]) -> list[Symbol]:
    found, pending = set(ends), list(ends)
    while pending:
        new = set(pending.pop().sources) - found
        found |= new
        pending += new
    return sorted(found, key=lambda x: x.serial)
