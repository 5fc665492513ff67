"""Tracing: running a list of layers on a graph value, and noting what they declare."""

from __future__ import annotations

import copy
import itertools
import re
import zlib
from abc import abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convolt import graph
from convolt.errors import invalid
from convolt.graph import GraphError, Value, format_shape
from convolt.nn.initializers import Initializer
from convolt.nn.registry import Component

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


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class TracedLayer:
    name: str
    layer: Layer
    input: Value
    output: Value

    @property
    def depth(self) -> int:
        """0 for a layer of the model's own list, 1 for a layer inside one of those, and so on."""
        return self.name.count(".")


@dataclass
class Trace:
    """The graph of a network. Layers and weights are in order, a block before what it holds."""

    input: Value
    output: Value
    training: bool
    frozen: Collection[str]
    key: Value | None
    layers: dict[str, TracedLayer] = field(default_factory=dict)
    weights: dict[str, Weight] = field(default_factory=dict)
    updates: dict[Value, Value] = field(default_factory=dict)
    """What running statistics, and their counters, become after a training step."""
    smallest_batch: int = 1
    """How many samples a batch needs for every layer to learn."""

    @property
    def counters(self) -> list[str]:
        """Scalar float32 variables that start at 0, or at `SETTLED` beside loaded statistics."""
        return list(dict.fromkeys(w.counter for w in self.weights.values() if w.counter))


def trace(
    layers: Sequence[Layer],
    x: Value,
    *,
    training: bool = False,
    frozen: Collection[str] = (),
    key: Value | None = None,
) -> Trace:
    """Run the layers on `x`. `frozen` names layers; `key` has an int32 for each sample."""
    result = Trace(x, x, training, frozen, key)
    result.output = Scope(result).run(layers, x)
    return result


class Scope:
    """What one layer's `forward` may ask of the model."""

    def __init__(self, trace: Trace, name: str = "", following: Sequence[Layer] = ()) -> None:
        self.trace = trace
        self.name = name
        self.following = following
        self.training = trace.training
        self.frozen = any(is_within(name, layer) for layer in trace.frozen)
        self._taken: set[str] = set()
        self._counter = self._path("updates")
        self._count = graph.variable(self._counter, ())

    def weight(self, name: str, shape: Sequence[int], init: float | Initializer = 0.0) -> Value:
        """A parameter. It starts as the number `init`, or as `init(rng, shape)`."""
        return self._declare(name, shape, init, None)

    def statistic(self, name: str, shape: Sequence[int], init: float | Initializer = 0.0) -> Value:
        """A weight that no optimizer changes. `track` makes it a running average."""
        return self._declare(name, shape, init, self._counter)

    def track(
        self, statistic: Value, seen: Value, momentum: float, when: Value | float = 1.0
    ) -> None:
        """Move a statistic toward what this batch showed, in the steps where `when` is 1.

        The first updates are plain averages, so that the initial value leaves no trace.
        """
        if self.training and not self.frozen:
            share = graph.maximum(1 / (self._count + 1), 1 - momentum) * when
            self.trace.updates[statistic] = statistic * (1 - share) + seen * share
            self.trace.updates[self._count] = self._count + when

    def uniform(self, shape: Sequence[int] = ()) -> Value:
        """For each sample, new random numbers in [0, 1) of this shape. For training only."""
        if self.trace.key is None:
            raise GraphError("random numbers are for training: ask scope.training first")
        draw = self._path(_fresh("#draw", self._taken))
        return graph.uniform(graph.fold_in(self.trace.key, _hash(draw)), shape)

    def run(self, layers: Sequence[Layer], x: Value) -> Value:
        """Pass a value through other layers, whose weights become part of this one."""
        if self.name.count(".") >= MAX_DEPTH:
            raise ValueError(f"layers are nested more than {MAX_DEPTH} deep")
        layers = checked_layers("layers", layers)
        for place, (name, layer) in enumerate(
            zip(_names(layers, self._taken), layers, strict=True)
        ):
            x = Scope(self.trace, self._path(name), layers[place + 1 : place + 4])._enter(layer, x)
        return x

    def _enter(self, layer: Layer, x: Value) -> Value:
        _require_bounded(f"the input of {self.name}", x)
        self.trace.layers[self.name] = TracedLayer(self.name, layer, x, x)  # Holds its place.
        try:
            with graph.labelled(self.name):
                output = layer.forward(x, self)
        except GraphError as error:
            where = f"layer {self.name}, {layer}, with input {format_shape(x.shape)}"
            raise ValueError(f"{where}: {error}") from error
        except TypeError as error:
            if "ufunc" not in str(error):
                raise
            advice = "graph values take the functions of convolt.graph, not those of NumPy"
            raise TypeError(f"layer {self.name}: {advice}") from error
        if not (isinstance(output, Value) and output.batched and output.dtype == "float32"):
            raise invalid(f"the output of {self.name}", output, "a batched float32 graph value")
        _require_bounded(f"the output of {self.name}", output)
        self.trace.layers[self.name] = TracedLayer(self.name, layer, x, output)
        return output

    def _declare(
        self, name: str, shape: Sequence[int], init: float | Initializer, counter: str | None
    ) -> Value:
        path = self._path(_checked_name(f"the name of a weight of {self.name}", name))
        if path in self.trace.weights or path == self._counter:
            raise GraphError(f"the name {name!r} is taken")
        value = graph.variable(path, shape)
        self.trace.weights[path] = Weight(path, self.name, value, init, self.frozen, counter)
        return value

    def _path(self, name: str) -> str:
        return f"{self.name}.{name}" if self.name else name


def is_within(name: str, layer: str) -> bool:
    """Whether a name is the layer's, or that of a layer or weight inside it."""
    return name == layer or name.startswith(layer + ".")


def checked_layers(what: str, layers: Any) -> tuple[Layer, ...]:
    listed = tuple(layers) if isinstance(layers, Iterable) else (layers,)
    for layer in listed:
        if not isinstance(layer, Layer):
            raise invalid(f"{what}: each entry", layer, "a layer, such as Dense(10) or Flatten()")
    return listed


def named(layers: Sequence[Layer]) -> list[Layer]:
    """Copies that carry the names a model gives them, so that any slice keeps those names."""
    copies = [copy.copy(layer) for layer in layers]
    for layer, name in zip(copies, _names(layers, set()), strict=True):
        object.__setattr__(layer, "name", name)
    return copies


def _names(layers: Sequence[Layer], taken: set[str]) -> list[str]:
    """Each layer's own name, or else its kind and a number: conv1, batch_norm1, conv2."""
    for layer in layers:
        if layer.name is not None:
            if _checked_name(f"{type(layer).__name__}: name", layer.name) in taken:
                raise ValueError(f"two layers are named {layer.name!r}")
            taken.add(layer.name)
    kinds = [re.sub("(?<=[a-z])(?=[A-Z])", "_", type(x).__name__).lower() for x in layers]
    numbers = {kind: itertools.count(1) for kind in kinds}
    return [
        layer.name or _fresh(kind, taken, numbers[kind])
        for layer, kind in zip(layers, kinds, strict=True)
    ]


def _fresh(stem: str, taken: set[str], numbers: Iterable[int] | None = None) -> str:
    candidates = (f"{stem}{number}" for number in numbers or itertools.count(1))
    name = next(name for name in candidates if name not in taken)
    taken.add(name)
    return name


def _checked_name(what: str, name: object) -> str:
    if not (isinstance(name, str) and re.fullmatch(r"[\w-]{1,100}", name)):
        raise invalid(what, name, "up to 100 letters, digits, hyphens and underscores")
    return name


def _require_bounded(what: str, x: Value) -> None:
    if x.size > MAX_SAMPLE_SIZE:
        raise MemoryError(
            f"{what}, {format_shape(x.shape)}, needs {x.size / 2**28:,.1f} GiB for one sample; "
            f"the limit is {MAX_SAMPLE_SIZE // 2**28} GiB"
        )


def _hash(name: str) -> int:
    return zlib.crc32(name.encode())
