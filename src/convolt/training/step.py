"""One step of training as graph: rows, augmentation, forward, loss, gradients and update."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from convolt import graph, nn
from convolt.backends.device import Arrays
from convolt.data import Augmentation
from convolt.graph import Array, Program, Value
from convolt.nn.layers import flatten
from convolt.training.engine import planned_batch
from convolt.training.inputs import joined, rows_of
from convolt.training.metrics import truth_of
from convolt.training.network import Network

_LARGEST_FINITE = float(np.finfo(np.float32).max)
_NO_AUGMENTATION = Augmentation()


def random_arguments(network: Network, epoch: int) -> dict[str, int]:
    """With a sample's row number, these decide all that is random about it."""
    return {"seed": network.seed % (2**31 - 1), "epoch": epoch}


def training_trace(network: Network, samples: Array, augment: Augmentation) -> nn.Trace:
    epoch = graph.argument("epoch", (), "int32")
    key = graph.fold_in(graph.argument("seed", (), "int32"), graph.row_numbers())
    with graph.labelled("input"):
        pictures = augment.apply(rows_of("x", samples), key, epoch)
    return network.forward(pictures, graph.fold_in(key, epoch))


class Backward:
    """The graph from the tables "x", "y" and perhaps "weight" to the loss and its gradients."""

    def __init__(self, network: Network, tables: Arrays, augment: Augmentation) -> None:
        self.trace = training_trace(network, tables["x"], augment)
        self.weights = {name: w.value for name, w in self.trace.weights.items() if w.trainable}
        with graph.labelled("loss"):
            losses = network.loss.per_sample(self.trace.output, rows_of("y", tables["y"]))
            if "weight" in tables:
                losses = losses * rows_of("weight", tables["weight"])
            self.loss = graph.reduce_mean(losses)
        slopes = graph.gradients(self.loss, list(self.weights.values()))
        self.gradients = dict(zip(self.weights, slopes, strict=True))

    def watched_loss(self) -> Value:
        """The loss, or NaN if the way back met one: it then shows in the first layer's gradient."""
        first_layer = list(self.gradients.values())[:2]
        with graph.labelled("loss"):
            probe = abs(graph.reduce_sum(min(first_layer, key=lambda gradient: gradient.size)))
            return graph.where(probe < _LARGEST_FINITE, self.loss, probe)


def guarded(updates: Mapping[Value, Value], loss: Value) -> dict[Value, Value]:
    """Keep a variable's old value wherever the loss or the new value is not finite."""
    bound = graph.where(abs(loss) < _LARGEST_FINITE, _LARGEST_FINITE, 0)
    kept = {}
    for old, new in updates.items():
        with graph.labelled(new.label):
            kept[old] = graph.where(abs(new) < bound, new, old)
    return kept


def _argmax(scores: Value) -> Value:
    """The place of each row's first maximum."""
    is_less = scores < graph.reduce_max(scores, 1, keepdims=True)
    places = graph.constant(-np.arange(scores.size))
    return -graph.reduce_max(graph.where(is_less, -scores.size, places), 1)


def rule_of(optimizer: nn.Optimizer) -> object:
    """All that shapes an optimizer's graph and state: the rate is a run-time argument."""
    return type(optimizer), {**vars(optimizer), "lr": None}


class Steps(NamedTuple):
    """What some steps gave."""

    losses: Array
    """Each step's mean loss; not finite if a gradient was not."""
    right: int
    """How many answers were right."""


class Stepper:
    """Runs whole steps, many in one call."""

    def __init__(
        self,
        network: Network,
        tables: Arrays,
        augment: Augmentation,
        optimizer: nn.Optimizer,
        batch: int,
    ) -> None:
        self.network, self.tables, self.augment = network, tables, augment
        self.optimizer, self.batch = optimizer, batch
        types = {name: table.dtype for name, table in tables.items()}
        self.settings = (types, augment, rule_of(optimizer), network.frozen)
        self._compile()

    def run(self, order: Array, arguments: Arrays) -> Steps:
        results = self.compiled.run(self.tables, order, arguments)
        return Steps(results["loss"], self._count_right([results], order))

    def _compile(self) -> None:
        self.compiled = self.network.compile("step", self.settings, self._program, self.batch)

    def _program(self) -> Program:
        step = self._backward(self.batch)
        updates = step.trace.updates | self.optimizer.updates(step.weights, step.gradients)
        return Program(
            {"loss": step.watched_loss(), **self._answers(step)}, guarded(updates, step.loss)
        )

    def _backward(self, rows: int) -> Backward:
        step = Backward(self.network, self.tables, self.augment)
        if not step.weights:
            raise ValueError("the model has nothing to train: it has no weights, or all are frozen")
        if rows < step.trace.smallest_batch:
            raise ValueError(
                "a BatchNorm with one value a channel, as after Dense, cannot learn from one "
                "sample: it needs a batch_size of at least 2 (for each rank, under MPI)"
            )
        return step

    def _answers(self, step: Backward) -> dict[str, Value]:
        """The output from which `_count_right` works, if the model has classes."""
        if self.network.task == "regression":
            return {}
        with graph.labelled("loss"):
            logits = flatten(step.trace.output)
            return {"answers": logits > 0 if self.network.task == "multilabel" else _argmax(logits)}

    def _count_right(self, results: Sequence[Arrays], rows: Array) -> int:
        task = self.network.task
        if task == "regression" or not results:
            return 0
        given = joined([result["answers"] for result in results])
        return int(np.count_nonzero(given == truth_of(self.tables["y"][rows], task)))


def training_outputs(network: Network, samples: Array) -> Array:
    def build() -> Program:
        return Program({"outputs": training_trace(network, samples, _NO_AUGMENTATION).output})

    return _one_batch(network, "training outputs", build, {"x": samples})["outputs"]


def gradients(network: Network, tables: Arrays) -> tuple[float, dict[str, Array]]:
    def build() -> Program:
        step = Backward(network, tables, _NO_AUGMENTATION)
        return Program({"loss": step.loss, **step.gradients})

    results = {name: x[0] for name, x in _one_batch(network, "gradients", build, tables).items()}
    return float(results.pop("loss")), results


def _one_batch(
    network: Network, job: str, build: Callable[[], Program], tables: Arrays
) -> dict[str, Array]:
    count = len(tables["x"])
    settings = ([table.dtype for table in tables.values()], network.frozen)
    compiled = network.compile(job, settings, build, planned_batch(max(count, 1)))
    arguments = random_arguments(network, network.epochs_trained)
    return network.engine.run(compiled, tables, np.arange(count), **arguments)
