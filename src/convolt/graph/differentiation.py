"""Reverse-mode differentiation, from graph to graph, and the marks that steer it or a backend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from convolt.graph.leaves import constant
from convolt.graph.shapes import broadcast
from convolt.graph.value import DType, GraphError, Op, Shape, Value, ancestors, labelled


class Mark(Op):
    """Stands for its first input, which was computed from the others."""

    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        return inputs[0].shape, inputs[0].dtype


@dataclass(frozen=True)
class Composite(Mark):
    """A named piece of graph. A backend that knows the name may compute it in its own way."""

    name: str

    def gradient(self, result: Value, upstream: Value, index: int) -> Value | None:
        return None if index else upstream


@dataclass(frozen=True, eq=False)
class CustomGradient(Mark):
    rule: Callable[[Value], Sequence[Value]] = field(repr=False)

    def gradient(self, result: Value, upstream: Value, index: int) -> Value | None:
        return self.rule(upstream)[index - 1] if index else None


def composite(name: str, result: Value, *operands: Value) -> Value:
    """Say that `result` is the well-known function `name` of the operands."""
    return Composite(name)(result, *operands)


def with_gradient(
    result: Value, inputs: Sequence[Value], rule: Callable[[Value], Sequence[Value]]
) -> Value:
    """Give a composition a hand-derived gradient: `rule(upstream)` has one for each input."""
    return CustomGradient(rule)(result, *inputs)


def stop_gradient(x: Value) -> Value:
    return with_gradient(x, (), lambda upstream: ())


def gradients(loss: Value, sources: Sequence[Value], upstream: Value | None = None) -> list[Value]:
    """The gradient for each source of the sum of `loss`, weighted by any `upstream`."""
    nodes = ancestors([loss])
    affected = set(sources)
    for node in nodes:
        if node.dtype == "float32" and not affected.isdisjoint(node.inputs):
            affected.add(node)

    found = {loss: broadcast(constant(1) if upstream is None else upstream, loss.shape)}
    for node in reversed(nodes):
        if node not in found:
            continue
        with labelled(node.label):
            for index, source in enumerate(node.inputs):
                part = node.op.gradient(node, found[node], index) if source in affected else None
                if part is None:
                    continue
                if part.shape != source.shape:
                    raise GraphError(f"a gradient rule gave {part} for {source}")
                found[source] = found[source] + part if source in found else part
    return [found[x] if x in found else broadcast(constant(0), x.shape) for x in sources]
