"""Tracing: running layers on graph values, and noting what they declare."""

from __future__ import annotations

import itertools
import re
import zlib
from abc import abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from convolt import graph
from convolt.errors import invalid
from convolt.graph import GraphError, Value, format_shape
from convolt.nn.initializers import Initializer
from convolt.nn.registry import Component

if TYPE_CHECKING:
    from convolt.nn.symbols import Symbol

LOOKAHEAD = 3
"""How many of the layers after it a layer is shown, to choose its first weights by."""
MAX_DEPTH = 32
MAX_SAMPLE_SIZE = 2**31
SETTLED = 2.0**24
"""The count of updates that loaded statistics are given."""


@dataclass(frozen=True)
class Layer(Component):
    """The settings of one step of a network. It holds no weights, so it can be used many times."""

    name: str | None = field(default=None, kw_only=True, repr=False)

    @abstractmethod
    def forward(self, x: Value, scope: Scope) -> Value:
        """Build the layer's graph. `x` has the batch as its first axis."""

    def __call__(self, x: Symbol | Sequence[Symbol]) -> Symbol:
        """Use the layer in a network that is written from `Input`. All its uses share weights."""
        from convolt.nn.symbols import call

        return call(self, x)


@dataclass(frozen=True)
class Merge(Layer):
    """A layer that is called on a list of values."""

    @abstractmethod
    def merge(self, values: Sequence[Value], scope: Scope) -> Value:
        """Build the layer's graph from two values or more."""

    def forward(self, x: Value, scope: Scope) -> Value:
        raise GraphError("it joins several values: call it on a list, as in Add()([a, b])")


@dataclass(frozen=True, eq=False)
class Weight:
    """A variable that a layer has declared, and that the model file keeps."""

    name: str
    layer: str
    value: Value
    init: float | Initializer
    frozen: bool
    counter: str | None
    """For a running statistic, the variable that counts its updates. None for a parameter."""

    @property
    def trainable(self) -> bool:
        return self.counter is None and not self.frozen

    def initial(self, seed: int) -> NDArray[np.float32]:
        """The first value, which depends on nothing but the seed and the weight's own name."""
        shape = self.value.shape
        if not callable(self.init):
            return np.full(shape, self.init, np.float32)
        rng = np.random.default_rng([seed, _hash(self.name)])
        array = np.asarray(self.init(rng, shape), np.float32)
        if array.shape != shape:
            raise invalid(f"the initial shape of {self.name}", array.shape, str(shape))
        return array


@dataclass(frozen=True, eq=False)
class TracedLayer:
    name: str
    owner: str
    """The name under which its weights are kept: its own, unless it shares another's."""
    layer: Layer
    input: Value
    """The first, if it has several."""
    output: Value


@dataclass(eq=False)
class Trace:
    """The graph of a network. Layers and weights are in order, a block before what it holds."""

    inputs: dict[str, Value]
    training: bool = False
    frozen: Collection[str] = ()
    key: Value | None = None
    outputs: dict[str, Value] = field(default_factory=dict)
    layers: dict[str, TracedLayer] = field(default_factory=dict)
    activations: dict[str, Value] = field(default_factory=dict)
    """Each layer's output, in the order they are computed."""
    weights: dict[str, Weight] = field(default_factory=dict)
    counters: dict[str, Value] = field(default_factory=dict)
    """How often running statistics were updated: at first 0, or `SETTLED` beside loaded ones."""
    updates: dict[Value, Value] = field(default_factory=dict)
    """What running statistics, and their counters, become after a training step."""
    smallest_batch: int = 1
    """How many samples a batch needs for every layer to learn."""

    @property
    def input(self) -> Value:
        return next(iter(self.inputs.values()))

    @property
    def output(self) -> Value:
        return next(iter(self.outputs.values()))

    @cached_property
    def widest(self) -> int:
        """The most values that one sample has, in an input or after any layer."""
        return max(x.size for x in [*self.inputs.values(), *self.activations.values()])


def trace(layers: Sequence[Layer], x: Value, **mode: Any) -> Trace:
    """Run a list of layers on `x`, in the mode that `training`, `frozen` and `key` give."""
    result = Trace({"x": x}, **mode)
    result.outputs["output"] = Scope(result).run(layers, x)
    return result


class Scope:
    """What one layer's `forward` may ask of the model."""

    def __init__(
        self, trace: Trace, name: str = "", owner: str = "", following: Sequence[Layer] = ()
    ) -> None:
        self.trace, self.name, self.owner, self.following = trace, name, owner, following
        self.training = trace.training
        self.frozen = any(is_within(owner, layer) for layer in trace.frozen)
        self._taken: set[str] = set()
        self._counter = _joined(owner, "updates")
        self._declared = {self._counter}

    def weight(self, name: str, shape: Sequence[int], init: float | Initializer = 0.0) -> Value:
        """A parameter. It starts as the number `init`, or as `init(rng, shape)`."""
        return self._declare(name, shape, init, None)

    def statistic(self, name: str, shape: Sequence[int], init: float | Initializer = 0.0) -> Value:
        """A weight that no optimizer changes. `track` makes it a running average."""
        self.trace.counters.setdefault(self._counter, graph.variable(self._counter, ()))
        return self._declare(name, shape, init, self._counter)

    def track(
        self, statistic: Value, seen: Value, momentum: float, when: Value | float = 1.0
    ) -> None:
        """Move a statistic toward what this batch showed, in the steps where `when` is 1.

        The first updates are plain averages, so that the initial value leaves no trace.
        """
        if self.training and not self.frozen:
            # A shared layer's second use goes on from what its first made of them.
            updates = self.trace.updates
            share = graph.maximum(1 / (self._count + 1), 1 - momentum) * when
            updates[statistic] = updates.get(statistic, statistic) * (1 - share) + seen * share
            updates[self.trace.counters[self._counter]] = self._count + when

    def uniform(self, shape: Sequence[int] = ()) -> Value:
        """For each sample, new random numbers in [0, 1) of this shape. For training only."""
        if self.trace.key is None:
            raise GraphError("random numbers are for training: ask scope.training first")
        draw = _joined(self.name, fresh_name("#draw", self._taken))
        return graph.uniform(graph.fold_in(self.trace.key, _hash(draw)), shape)

    def run(self, layers: Sequence[Layer], x: Value) -> Value:
        """Pass a value through other layers, whose weights become part of this one."""
        if self.name.count(".") >= MAX_DEPTH:
            raise ValueError(f"layers are nested more than {MAX_DEPTH} deep")
        layers = checked_layers("layers", layers)
        for place, name in enumerate(unique_names(layers, self._taken)):
            names = _joined(self.name, name), _joined(self.owner, name)
            following = layers[place + 1 : place + 1 + LOOKAHEAD]
            x = Scope(self.trace, *names, following).enter(layers[place], [x])
        return x

    def enter(self, layer: Layer, values: Sequence[Value]) -> Value:
        """Build the graph of the layer that this scope is for."""
        x = values[0]
        require_bounded(f"the input of {self.name}", x)
        # Until its output is known, this holds its place before the layers inside it.
        self.trace.layers[self.name] = TracedLayer(self.name, self.owner, layer, x, x)
        try:
            with graph.labelled(self.name):
                if len(values) == 1:
                    output = layer.forward(x, self)
                elif isinstance(layer, Merge):
                    output = layer.merge(values, self)
                else:
                    raise GraphError("it takes one value: join them with Add or Concatenate first")
        except GraphError as error:
            shapes = " and ".join(format_shape(x.shape) for x in values)
            where = f"layer {self.name}, {layer}, with input {shapes}"
            raise ValueError(f"{where}: {error}") from error
        except TypeError as error:
            if "ufunc" not in str(error):
                raise
            advice = "graph values take the functions of convolt.graph, not those of NumPy"
            raise TypeError(f"layer {self.name}: {advice}") from error
        if not (isinstance(output, Value) and output.batched and output.dtype == "float32"):
            raise invalid(f"the output of {self.name}", output, "a batched float32 graph value")
        require_bounded(f"the output of {self.name}", output)
        self.trace.layers[self.name] = TracedLayer(self.name, self.owner, layer, x, output)
        self.trace.activations[self.name] = output
        return output

    def _declare(
        self, name: str, shape: Sequence[int], init: float | Initializer, counter: str | None
    ) -> Value:
        path = _joined(self.owner, checked_name(f"the name of a weight of {self.name}", name))
        if path in self._declared:
            raise GraphError(f"the name {name!r} is taken")
        self._declared.add(path)
        weight = Weight(path, self.owner, graph.variable(path, shape), init, self.frozen, counter)
        first = self.trace.weights.setdefault(path, weight).value
        if first.shape != weight.value.shape:
            raise GraphError(
                f"it is shared, and its {name} has the shape {format_shape(first.shape)} in one "
                f"use and {format_shape(weight.value.shape)} in another"
            )
        return first

    @cached_property
    def _count(self) -> Value:
        """How many updates the layer's statistics had before this use of it."""
        counter = self.trace.counters[self._counter]
        return self.trace.updates.get(counter, counter)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def is_within(name: str, layer: str) -> bool:
    """Whether a name is the layer's, or that of a layer or weight inside it."""
    return name == layer or name.startswith(layer + ".")


def checked_layers(what: str, layers: Any) -> tuple[Layer, ...]:
    listed = tuple(layers) if isinstance(layers, Iterable) else (layers,)
    for layer in listed:
        if not isinstance(layer, Layer):
            raise invalid(f"{what}: each entry", layer, "a layer, such as Dense(10) or Flatten()")
    return listed


def unique_names(layers: Sequence[Layer], taken: set[str]) -> list[str]:
    """Each layer's own name, or else its kind and a number: conv1, batch_norm1, conv2."""
    for layer in layers:
        if layer.name is not None:
            if checked_name(f"{type(layer).__name__}: name", layer.name) in taken:
                raise ValueError(f"two layers are named {layer.name!r}")
            taken.add(layer.name)
    kinds = [re.sub("(?<=[a-z])(?=[A-Z])", "_", type(x).__name__).lower() for x in layers]
    numbers = {kind: itertools.count(1) for kind in kinds}
    return [
        layer.name or fresh_name(kind, taken, numbers[kind])
        for layer, kind in zip(layers, kinds, strict=True)
    ]


def fresh_name(stem: str, taken: set[str], numbers: Iterable[int] | None = None) -> str:
    candidates = (f"{stem}{number}" for number in numbers or itertools.count(1))
    name = next(name for name in candidates if name not in taken)
    taken.add(name)
    return name


def checked_name(what: str, name: object) -> str:
    if not (isinstance(name, str) and re.fullmatch(r"[\w-]{1,100}", name)):
        raise invalid(what, name, "up to 100 letters, digits, hyphens and underscores")
    return name


def require_bounded(what: str, x: Value) -> None:
    if x.size > MAX_SAMPLE_SIZE:
        raise MemoryError(
            f"{what}, {format_shape(x.shape)}, needs {x.size / 2**28:,.1f} GiB for one sample; "
            f"the limit is {MAX_SAMPLE_SIZE // 2**28} GiB"
        )


def _hash(name: str) -> int:
    return zlib.crc32(name.encode())
