"""A table of what each layer of a network holds and computes."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from convolt import nn
from convolt.display.tables import Table
from convolt.graph import Shape, Value, products
from convolt.graph.value import ancestors


@dataclass(frozen=True)
class LayerRow:
    """A layer's own counts, without those of the layers inside it."""

    name: str
    settings: str
    output_shape: Shape
    parameters: int
    multiply_adds: int


class Summary(Table):
    """Parameters leave out running statistics. Multiply-adds are those of one sample's products."""

    rows: list[LayerRow]
    parameters: int
    multiply_adds: int


def summarize(architecture: nn.Architecture, frozen: frozenset[str]) -> Summary:
    traced = architecture.structure
    parameters, work = Counter[str](), Counter[str]()
    for weight in traced.weights.values():
        parameters[weight.layer] += 0 if weight.counter else weight.value.size
    for node in ancestors(traced.outputs.values()):
        work[node.label] += _multiply_adds(node)
    blocks = {name.rpartition(".")[0] for name in traced.layers}
    before = [architecture.inputs[0].reference, *(node.name for node in architecture.nodes)]
    links = {  # Most layers take the output of the one before, which goes without saying.
        node.name: f" of {', '.join(node.sources)}" * (node.sources != (previous,))
        + f", sharing {node.owner}" * (node.owner != node.name)
        for node, previous in zip(architecture.nodes, before, strict=False)
    }
    rows = [
        LayerRow(
            name,
            (type(one.layer).__name__ if name in blocks else str(one.layer)) + links.get(name, ""),
            one.output.shape[1:],
            parameters[name],
            work[name],
        )
        for name, one in traced.layers.items()
    ]
    cells = [
        [x.name, x.settings, _sizes(x.output_shape), f"{x.parameters:,}", f"{x.multiply_adds:,}"]
        for x in rows
    ]
    fixed = sum(parameters[name] for name in frozen)
    inputs = " and ".join(_sizes(x.shape) for x in architecture.inputs)
    summary = Summary.of(
        [["layer", "settings", "output", "parameters", "multiply-adds"], *cells],
        f"input {inputs}, {parameters.total():,} parameters"
        + f" ({fixed:,} frozen)" * bool(fixed)
        + f", {work.total():,} multiply-adds a sample",
        text_columns=2,
    )
    summary.rows, summary.parameters, summary.multiply_adds = rows, parameters.total(), work.total()
    return summary


def _multiply_adds(node: Value) -> int:
    if isinstance(node.op, products.MatMul) and node.batched and node.inputs[1].batched:
        return node.inputs[0].size * node.shape[-1]
    if isinstance(node.op, products.Conv | products.MatMul) and node.batched:
        return node.size // node.shape[-1] * node.inputs[1].size
    return 0


def _sizes(shape: Shape) -> str:
    return "×".join(map(str, shape))
