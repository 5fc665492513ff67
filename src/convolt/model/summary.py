"""Tables about a network: what each layer holds and computes, and where a step's time goes."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from convolt import nn
from convolt.backends import KernelTime
from convolt.data.augmentation import Augmentation
from convolt.display.tables import Table
from convolt.graph import Array, Shape, Value, products
from convolt.graph.value import ancestors
from convolt.model.description import TARGETS, Description, Supervised
from convolt.training.state import State
from convolt.training.step import Stepper

_PROFILED_SECONDS = 0.5
_MOST_PROFILED_STEPS = 1000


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


class Profile(Table):
    kernels: list[KernelTime]
    seconds: float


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


def profile(description: Description, state: State, batch: int, optimizer: nn.Optimizer) -> Profile:
    """Time training steps on random pictures. The steps change the state's variables."""
    rng, inputs = np.random.default_rng(0), description.architecture.inputs
    tables: dict[str, Array] = {
        x.name: rng.integers(0, 256, (batch, *x.shape), np.uint8) for x in inputs
    }
    for name, task in description.named_tasks():
        tables[TARGETS + name] = task.encode(task.decode(np.zeros((batch, *task.shape))))
    objective = Supervised(description, Augmentation())
    executable = Stepper(state, objective, tables, optimizer, batch).compiled.executable

    def measure(steps: int) -> list[KernelTime]:
        arguments = optimizer.arguments(np.arange(steps), steps, steps)
        arguments |= {name: np.full(steps, x) for name, x in state.random_arguments(0).items()}
        return executable.profile(tables, np.tile(np.arange(batch), steps), arguments)

    first = sum(kernel.seconds for kernel in measure(1))
    kernels = measure(int(np.clip(_PROFILED_SECONDS / max(first, 1e-9), 2, _MOST_PROFILED_STEPS)))
    seconds = sum(kernel.seconds for kernel in kernels)
    cells = [
        [x.layer, x.kernel, f"{x.seconds * 1e6:,.1f}", f"{x.seconds / seconds:.1%}", _rate(x)]
        for x in kernels
    ]
    whole = KernelTime("", "", seconds, sum(kernel.flops for kernel in kernels))
    result = Profile.of(
        [["layer", "kernel", "µs", "share", "GFLOP/s"], *cells],
        f"a step of {batch} samples takes {seconds * 1e3:.3f} ms, at {_rate(whole) or 0} GFLOP/s",
        text_columns=2,
    )
    result.kernels, result.seconds = kernels, seconds
    return result


def _multiply_adds(node: Value) -> int:
    if isinstance(node.op, products.Conv | products.MatMul) and node.batched:
        return node.size // node.shape[-1] * node.inputs[1].size
    return 0


def _sizes(shape: Shape) -> str:
    return "×".join(map(str, shape))


def _rate(kernel: KernelTime) -> str:
    return f"{kernel.flops / kernel.seconds / 1e9:.0f}" if kernel.flops and kernel.seconds else ""
