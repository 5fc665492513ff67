"""One step of training as graph: an objective, its gradients, and the update."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from convolt import graph, nn
from convolt.backends.device import Arrays
from convolt.graph import Array, Program, Value
from convolt.graph.value import ancestors
from convolt.training.engine import Rows
from convolt.training.state import State

_LARGEST_FINITE = float(np.finfo(np.float32).max)
SUM = "sum/"
"""How the names of a step's sums over its batch begin, among its outputs."""


class Forward(NamedTuple):
    trace: nn.Trace
    losses: Value
    """One for each sample. Training lowers their mean."""
    tallies: dict[str, Value]
    """Values for each sample, from whose sums the epoch's scores follow."""


class Objective(Protocol):
    """What training lowers. Equal objectives must build equal graphs."""

    @property
    def loss_growth(self) -> float:
        """By how much the loss may outgrow the first step's before it counts as diverging."""

    def forward(self, rows: Rows, frozen: frozenset[str]) -> Forward: ...

    def scores(self, means: Mapping[str, Any]) -> dict[str, float]:
        """An epoch's scores, from the mean of each tally."""


class Backward:
    """The graph from a batch's rows to the loss and its gradients."""

    def __init__(self, rows: Rows, objective: Objective, frozen: frozenset[str]) -> None:
        self.trace, losses, tallies = objective.forward(rows, frozen)
        self.weights = {name: w.value for name, w in self.trace.weights.items() if w.trainable}
        with graph.labelled("loss"):
            self.loss = graph.reduce_mean(losses)
            self.sums = {SUM + name: graph.reduce_sum(x, 0) for name, x in tallies.items()}
        slopes = graph.gradients(self.loss, list(self.weights.values()))
        self.gradients = dict(zip(self.weights, slopes, strict=True))

    def require_trainable(self, batch: int) -> None:
        if not self.weights:
            raise ValueError("the model has nothing to train: it has no weights, or all are frozen")
        if batch < self.trace.smallest_batch:
            raise ValueError(
                "a BatchNorm with one value a channel, as after Dense, cannot learn from one "
                "sample: it needs a batch_size of at least 2 (for each rank, under MPI)"
            )

    def watched_loss(self) -> Value:
        """The loss, or NaN if the way back met one: it then shows where each branch begins."""
        # The smallest gradient is the cheapest to sum. A first Conv may leave it to its BatchNorm.
        watched = [list(self.gradients.values())[:2], *self._first_layers()[1:]]
        with graph.labelled("loss"):
            sums = [abs(graph.reduce_sum(min(own, key=lambda x: x.size))) for own in watched]
            probe = sum(sums[1:], sums[0])
            return graph.where(probe < _LARGEST_FINITE, self.loss, probe)

    def _first_layers(self) -> list[list[Value]]:
        """The gradients of each layer that learns, and has none that learns before it."""
        learned = set(self.weights.values())
        for value in ancestors(self.trace.outputs.values()):
            if not learned.isdisjoint(value.inputs):
                learned.add(value)
        firsts = {x.owner for x in self.trace.layers.values() if x.input not in learned}
        found = defaultdict(list)
        for name, gradient in self.gradients.items():
            if (layer := self.trace.weights[name].layer) in firsts:
                found[layer].append(gradient)
        return list(found.values())


def guarded(updates: Mapping[Value, Value], loss: Value) -> dict[Value, Value]:
    """Keep a variable's old value wherever the loss or the new value is not finite."""
    bound = graph.where(abs(loss) < _LARGEST_FINITE, _LARGEST_FINITE, 0)
    kept = {}
    for old, new in updates.items():
        with graph.labelled(new.label):
            kept[old] = graph.where(abs(new) < bound, new, old)
    return kept


def rule_of(optimizer: nn.Optimizer) -> nn.Optimizer:
    """All that shapes an optimizer's graph and variables: the rate is a run-time argument."""
    return replace(optimizer, lr=0.0)


class Stepper:
    """Runs whole steps, many in one call."""

    def __init__(
        self, state: State, objective: Objective, tables: Arrays, rule: nn.Optimizer, batch: int
    ) -> None:
        self.tables = tables
        self.compiled = state.engine.compile(
            _step, (objective, state.frozen, rule_of(rule), batch), tables, batch
        )

    def run(self, order: Array, arguments: Arrays) -> dict[str, Array]:
        """For each step, its sums and its mean "loss": not finite if a gradient was not."""
        return self.compiled.run(self.tables, order, arguments)


def _step(
    rows: Rows, objective: Objective, frozen: frozenset[str], rule: nn.Optimizer, batch: int
) -> Program:
    step = Backward(rows, objective, frozen)
    step.require_trainable(batch)
    updates = step.trace.updates | rule.updates(step.weights, step.gradients)
    return Program({"loss": step.watched_loss(), **step.sums}, guarded(updates, step.loss))
