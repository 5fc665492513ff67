"""A step that several ranks share: gradients into one flat buffer, its sum, then the update."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Sequence

import numpy as np

from convolt import graph, nn
from convolt.backends.device import Arrays
from convolt.graph import Array, Program, Value
from convolt.training.engine import Rows
from convolt.training.parallel import world
from convolt.training.state import State
from convolt.training.step import Backward, Objective, Stepper, guarded, rule_of

_ONE_ROW = np.zeros(1, np.int32)


class SharedStepper(Stepper):
    """The buffer holds the loss, the gradients, the changes of running statistics, and the sums.

    Each rank weighs its means by its share of the batch, so that their sum is the batch's mean.
    """

    def __init__(
        self, state: State, objective: Objective, tables: Arrays, rule: nn.Optimizer, batch: int
    ) -> None:
        self.tables, self.batch, ranks = tables, batch, world().size
        compile, settings = state.engine.compile, (objective, state.frozen)
        smallest, largest = max(batch // ranks, 1), -(-batch // ranks)
        self.compiled = compile(_gradients, (*settings, smallest), tables, largest)
        self._update = compile(_update, (*settings, rule_of(rule)), tables, 1).executable

    def run(self, order: Array, arguments: Arrays) -> dict[str, Array]:
        began, ranks, steps = time.perf_counter(), world(), []
        for number, start in enumerate(range(0, len(order), self.batch)):
            rows = order[start : start + self.batch]
            given = {name: column[number : number + 1] for name, column in arguments.items()}
            if len(own := ranks.share(rows)):
                given["share"] = np.array([len(own) / len(rows)], np.float32)
                result = self.compiled.executable.run(self.tables, own, given)
                buffer = np.require(result["buffer"], requirements="W")
            else:
                buffer = np.zeros((1, *self._update.program.arguments["sum"].shape), np.float32)
            ranks.add_up(buffer)
            steps.append(self._update.run({}, _ONE_ROW, {**given, "sum": buffer}))
        # All ranks take the same pace, so that they stop and save between the same steps.
        ranks.add_up(seconds := np.array([time.perf_counter() - began]))
        self.compiled.pace(len(steps), seconds[0] / ranks.size)
        return {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}


def _means(step: Backward) -> list[Value]:
    changes = [new - old for old, new in step.trace.updates.items()]
    return [step.watched_loss(), *step.gradients.values(), *changes]


def _gradients(rows: Rows, objective: Objective, frozen: frozenset[str], batch: int) -> Program:
    step = Backward(rows, objective, frozen)
    step.require_trainable(batch)
    parts = [*(x * graph.argument("share") for x in _means(step)), *step.sums.values()]
    return Program({"buffer": graph.concat([graph.reshape(x, (x.size,)) for x in parts])})


def _update(
    rows: Rows, objective: Objective, frozen: frozenset[str], rule: nn.Optimizer
) -> Program:
    step = Backward(rows, objective, frozen)
    parts = _unpacked([*_means(step), *step.sums.values()])
    loss = next(parts)
    gradients = {name: next(parts) for name in step.gradients}
    updates = {old: old + next(parts) for old in step.trace.updates}
    updates |= rule.updates(step.weights, gradients)
    return Program(
        {"loss": loss, **dict(zip(step.sums, parts, strict=True))}, guarded(updates, loss)
    )


def _unpacked(parts: Sequence[Value]) -> Iterator[Value]:
    """Values like these, from the summed buffer."""
    ends = list(itertools.accumulate(part.size for part in parts))
    buffer = graph.argument("sum", (ends[-1],))
    for part, end in zip(parts, ends, strict=True):
        yield graph.reshape(graph.narrow(buffer, 0, end - part.size, end), part.shape)
