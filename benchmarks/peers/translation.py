"""Walks a model's layers, and asks another library for its own version of each."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import islice
from typing import Any

from convolt import graph, nn
from convolt.graph.value import ancestors
from convolt.nn.layers import Pooling
from convolt.nn.tracing import TracedLayer


class Translation(ABC):
    """Every method gives a module: something that the other library can call on a batch."""

    def __init__(self, layers: Sequence[nn.Layer], input_shape: Sequence[int]) -> None:
        self.trace = nn.trace(layers, graph.rows("x", input_shape))
        self._pending = iter(self.trace.layers.values())

    def network(self) -> Any:
        return self._next(sum("." not in name for name in self.trace.layers))

    def _next(self, count: int) -> Any:
        """A trace lists a block just before what it holds."""
        return self.sequence([self._layer(traced) for traced in islice(self._pending, count)])

    def _layer(self, traced: TracedLayer) -> Any:
        layer = traced.layer
        match layer:
            case nn.Block():
                return self._next(len(layer.layers))
            case nn.Concat():
                return self.merge("concat", [self._next(len(each)) for each in layer.branches])
            case nn.SqueezeExcite():
                return self.squeeze_excite(traced, self._next(2))
            case nn.Activation():
                return self.activation(layer.function)
            case nn.Residual():
                paths = [self._next(len(layer.body)), self._next(len(layer.shortcut or ()))]
                module = self.merge("add", paths)
            case nn.Conv():
                ops = (x.op for x in reversed(ancestors([traced.output])))
                product = next(op for op in ops if isinstance(op, graph.products.Conv))
                module = self.sliding(traced, product.window)
            case Pooling():
                module = self.sliding(traced, layer.window(traced.input))
            case _:
                module = self.plain(traced)
        activation = getattr(layer, "activation", None)
        return self.sequence([module, self.activation(activation)]) if activation else module

    @abstractmethod
    def sequence(self, modules: list[Any]) -> Any:
        """Modules in a row."""

    @abstractmethod
    def merge(self, how: str, paths: list[Any]) -> Any:
        """Modules that take the same input, and whose outputs meet by "add" or "concat"."""

    @abstractmethod
    def squeeze_excite(self, traced: TracedLayer, gate: Any) -> Any:
        """The input, times what `gate` makes of its channels' means."""

    @abstractmethod
    def activation(self, name: Any) -> Any:
        """A built-in activation."""

    @abstractmethod
    def sliding(self, traced: TracedLayer, window: graph.Window) -> Any:
        """A convolution or a pool, without its activation."""

    @abstractmethod
    def plain(self, traced: TracedLayer) -> Any:
        """Any other layer, without its activation."""
