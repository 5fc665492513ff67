"""A step that several ranks share: gradients into one flat buffer, its sum, then the update."""

from __future__ import annotations

import itertools
import time
from functools import cached_property

import numpy as np

from convolt import graph
from convolt.backends.device import Arrays
from convolt.graph import Array, Program, Value
from convolt.training.parallel import world
from convolt.training.step import Backward, Stepper, Steps, guarded

_ONE_ROW = np.zeros(1, np.int32)


class SharedStepper(Stepper):
    """The buffer holds the loss, the gradients, and the changes of the running statistics.

    Each rank weighs its buffer by its share of the batch, so that the sum is the batch's mean.
    """

    def run(self, order: Array, arguments: Arrays) -> Steps:
        began, ranks = time.perf_counter(), world()
        losses, results, shares = [], [], []
        for number, start in enumerate(range(0, len(order), self.batch)):
            rows = order[start : start + self.batch]
            shares.append(own := ranks.share(rows))
            given = {name: column[number : number + 1] for name, column in arguments.items()}
            if len(own):
                given["share"] = np.array([len(own) / len(rows)], np.float32)
                results.append(self.compiled.executable.run(self.tables, own, given))
                buffer = np.require(results[-1].pop("buffer"), requirements="W")
            else:
                buffer = np.zeros((1, *self._update.program.arguments["sum"].shape), np.float32)
            ranks.add_up(buffer)
            self._update.run({}, _ONE_ROW, {**given, "sum": buffer})
            losses.append(buffer[0, 0])
        right = self._count_right(results, np.concatenate(shares))
        # All ranks take the same pace, so that they stop and save between the same steps.
        totals = np.array([time.perf_counter() - began, right])
        ranks.add_up(totals)
        self.compiled.pace(len(losses), totals[0] / ranks.size)
        return Steps(np.array(losses), int(totals[1]))

    def _compile(self) -> None:
        largest_share = -(-self.batch // world().size)
        compile = self.network.compile
        self.compiled = compile("share", self.settings, self._gradient_program, largest_share)
        self._update = compile("update", self.settings, self._update_program, 1).executable

    @cached_property
    def _step(self) -> Backward:
        return self._backward(max(self.batch // world().size, 1))

    def _parts(self) -> list[Value]:
        changes = [new - old for old, new in self._step.trace.updates.items()]
        return [self._step.watched_loss(), *self._step.gradients.values(), *changes]

    def _gradient_program(self) -> Program:
        share = graph.argument("share")
        buffer = graph.concat([graph.reshape(x * share, (x.size,)) for x in self._parts()])
        return Program({"buffer": buffer, **self._answers(self._step)})

    def _update_program(self) -> Program:
        parts, step = self._parts(), self._step
        ends = list(itertools.accumulate(part.size for part in parts))
        buffer = graph.argument("sum", (ends[-1],))
        sums = (
            graph.reshape(graph.narrow(buffer, 0, end - part.size, end), part.shape)
            for part, end in zip(parts, ends, strict=True)
        )
        loss = next(sums)
        gradients = {name: next(sums) for name in step.gradients}
        updates = {old: old + next(sums) for old in step.trace.updates}
        return Program({}, guarded(updates | self.optimizer.updates(step.weights, gradients), loss))
