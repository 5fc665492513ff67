"""Running a model without changing it: outputs, probabilities and scores."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np

from convolt import graph
from convolt.backends.device import Arrays
from convolt.data.memory import blocks
from convolt.graph import Array, Program, Value
from convolt.nn.layers import flatten
from convolt.training.inputs import joined, rows_of
from convolt.training.metrics import Evaluation, truth_of
from convolt.training.network import Network
from convolt.training.parallel import World

# The rows and the floats in a layer's output that a large batch may have, on a CPU and on a GPU.
_CPU_LIMITS, _GPU_LIMITS = (128, 2**25), (1024, 2**27)
_SMALL_BATCH = 4


def run(
    network: Network,
    job: Hashable,
    build: Callable[[], Program],
    tables: Arrays,
    rows: Array | None = None,
    settings: object = None,
    **arguments: float,
) -> dict[str, Array]:
    """Run a program on these rows of the tables, or on all. Each job has few batch sizes."""
    rows = np.arange(len(next(iter(tables.values())))) if rows is None else rows
    batch = _batch_for(network, len(rows))
    types = [table.dtype for table in tables.values()]
    compiled = network.compile((job, batch, *types), settings, build, batch)
    return network.engine.run(compiled, tables, rows, **arguments)


def outputs(network: Network, samples: Array, rows: Array | None = None) -> Array:
    def build() -> Program:
        return Program({"outputs": network.forward(rows_of("x", samples)).output})

    return run(network, "outputs", build, {"x": samples}, rows)["outputs"]


def class_scores(network: Network, logits: Array) -> Array:
    """A view with a column for each class, if each sample has one class."""
    if network.task != "classification":
        return logits
    count = network.output_shape[-1]
    return logits.reshape(-1, count)[:, : count - network.spare_outputs]


def probabilities_of(network: Network, logits: Value, temperature: Value | float) -> Value:
    if network.task != network.loss.task:
        raise ValueError(
            f"the model gives {network.output_shape}, not a score for each class, so it has no "
            "probabilities: use model(x)"
        )
    if spare := network.spare_outputs:
        logits = graph.narrow(flatten(logits), 1, 0, logits.size - spare)
    return network.loss.probabilities(logits / temperature)


def probabilities(network: Network, logits: Array) -> Array:
    """Written over the logits, which may be many.

    This is a small program of its own, so that every use of a model shares the one for `outputs`.
    """

    def build() -> Program:
        value = probabilities_of(network, rows_of("logits", logits), graph.argument("temperature"))
        return Program({"probabilities": value})

    result = class_scores(network, logits)
    for block in blocks(logits):
        tables = {"logits": logits[block]}
        computed = run(network, "probabilities", build, tables, temperature=network.temperature)
        result[block] = computed["probabilities"]
    return result


def evaluate(
    network: Network, samples: Array, targets: Array, rows: Array, world: World
) -> Evaluation:
    """Score these rows. Each rank of the world computes its share."""
    logits = joined(world.gather(outputs(network, samples, world.share(rows))))
    targets = targets[rows]

    def build() -> Program:
        losses = network.loss.per_sample(rows_of("logits", logits), rows_of("y", targets))
        return Program({"losses": losses})

    losses = run(network, "losses", build, {"logits": logits, "y": targets})["losses"]
    if network.task != "regression":
        logits = probabilities(network, logits).reshape(len(rows), -1)
    loss = float(losses.mean(dtype=np.float64))
    return Evaluation(loss, logits, truth_of(targets, network.task), network.classes)


def features(network: Network, samples: Array, head: str) -> Array:
    def build() -> Program:
        traced = network.forward(rows_of("x", samples))
        return Program({"features": flatten(traced.layers[head].input)})

    return run(network, "features", build, {"x": samples})["features"]


def activations(network: Network, samples: Array) -> dict[str, Array]:
    def build() -> Program:
        return Program(network.trace(rows_of("x", samples)).activations)

    return run(network, "activations", build, {"x": samples})


def _batch_for(network: Network, count: int) -> int:
    if count <= 1:
        return 1
    most_rows, most_floats = _GPU_LIMITS if network.engine.on_gpu else _CPU_LIMITS
    large = min(most_rows, 1 << max((most_floats // network.widest).bit_length() - 1, 0))
    return min(large, _SMALL_BATCH) if count <= _SMALL_BATCH else large
