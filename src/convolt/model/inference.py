"""Running a model without changing it. Each program is a function of its settings alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from convolt import nn
from convolt.backends.device import Arrays
from convolt.data.augmentation import Augmentation
from convolt.data.memory import blocks
from convolt.graph import Array, Program
from convolt.model.description import TARGETS, Description, Supervised, augmented
from convolt.nn.layers import flatten
from convolt.tasks import Evaluation, Task
from convolt.training.engine import Rows, planned_batch
from convolt.training.parallel import world
from convolt.training.state import State
from convolt.training.step import Backward

FEATURES = "head/input"
# The rows and the floats in a layer's output that a large batch may have, on a CPU and on a GPU.
_CPU_LIMITS, _GPU_LIMITS = (128, 2**25), (1024, 2**27)
_SMALL_BATCH = 4
_OUTPUTS_AT_ONCE = 2**24


class Inference(NamedTuple):
    description: Description
    state: State

    def run(
        self,
        build: Callable[..., Program],
        settings: tuple[object, ...],
        tables: Arrays,
        rows: Array | None = None,
        **arguments: float,
    ) -> dict[str, Array]:
        """Run a program on these rows of the tables, or on all, in one of a few batch sizes."""
        rows = np.arange(count_of(tables)) if rows is None else rows
        engine, batch = self.state.engine, self._batch_for(len(rows))
        compiled = engine.compile(build, settings, tables, batch, keep_others=True)
        return engine.run(compiled, tables, rows, **arguments)

    def outputs(self, samples: Arrays, rows: Array | None = None) -> dict[str, Array]:
        return self.run(_outputs, (self.description.architecture,), samples, rows)

    def outputs_of(self, architecture: nn.Architecture, sample: Array) -> Array:
        """For one sample, from the model's own layers arranged for an input of its size."""
        tables = {architecture.inputs[0].name: sample[None]}
        (outputs,) = self.run(_outputs, (architecture,), tables).values()
        return outputs[0, ...]

    def outputs_and_features(self, samples: Arrays) -> dict[str, Array]:
        """Beside the outputs, `FEATURES`: what the head takes."""
        return self.run(_outputs_and_features, (self.description.architecture,), samples)

    def activations(self, samples: Arrays) -> dict[str, Array]:
        return self.run(_activations, (self.description.architecture,), samples)

    def augmented_outputs(
        self, samples: Arrays, rows: Array, augment: Augmentation, epoch: int
    ) -> dict[str, Array]:
        """The outputs in inference mode, for the samples as that epoch of training sees them."""
        settings = self.description.architecture, augment
        return self.run(_augmented, settings, samples, rows, **self.state.random_arguments(epoch))

    def given(self, program: Program, tables: Arrays) -> dict[str, Array]:
        return self.run(_given, (_Given(program.digest, program),), tables)

    def answers(self, task: Task, outputs: Array) -> Array:
        """This is a small program of its own, so that all uses of a model share the large one."""
        parts = blocks(outputs) if len(outputs) else [slice(0)]
        return joined([self.run(_answers, (task,), {"x": outputs[x]})["answers"] for x in parts])

    def evaluations(
        self, outputs: Arrays, targets: Arrays, groups: Array | None
    ) -> Iterator[Evaluation]:
        tallies = self._tallies(outputs, targets)
        for name, task in self.description.named_tasks():
            loss = float(tallies[self.description.prefix(name) + "loss"].mean(dtype=np.float64))
            answers = self.answers(task, outputs[name])
            yield task.evaluation(loss, answers, targets[TARGETS + name], groups)

    def scores(self, samples: Arrays, targets: Arrays, rows: Array) -> dict[str, float]:
        """Those of a history, in bounded memory. Each rank computes its share."""
        own, found = world().share(rows), []
        size = max(1, _OUTPUTS_AT_ONCE // sum(task.size for task in self.description.tasks))
        for part in (own[start : start + size] for start in range(0, len(own), size)):
            wanted = {name: table[part] for name, table in targets.items()}
            tallies = self._tallies(self.outputs(samples, part), wanted)
            found.append({name: x.sum(axis=0, dtype=np.float64) for name, x in tallies.items()})
        sums = [one for ranks in world().gather(found) for one in ranks]
        means = {name: sum(one[name] for one in sums) / len(rows) for name in sums[0]}
        return {name: float(score) for name, score in self.description.scores(means).items()}

    def training_outputs(self, samples: Arrays) -> dict[str, Array]:
        return self._one_batch(_training_outputs, samples)

    def gradients(self, tables: Arrays) -> tuple[float, dict[str, Array]]:
        results = {name: x[0] for name, x in self._one_batch(_gradients, tables).items()}
        return float(results.pop("loss")), results

    def _tallies(self, outputs: Arrays, targets: Arrays) -> dict[str, Array]:
        return self.run(_tallies, (self.description,), {**outputs, **targets})

    def _one_batch(self, build: Callable[..., Program], tables: Arrays) -> dict[str, Array]:
        count, state = count_of(tables), self.state
        settings = self.description, state.frozen
        compiled = state.engine.compile(build, settings, tables, planned_batch(max(count, 1)))
        arguments = state.random_arguments(state.epochs)
        return state.engine.run(compiled, tables, np.arange(count), **arguments)

    def _batch_for(self, count: int) -> int:
        if count <= 1:
            return 1
        most_rows, most_floats = _GPU_LIMITS if self.state.engine.on_gpu else _CPU_LIMITS
        fitting = most_floats // self.description.architecture.structure.widest
        large = min(most_rows, 1 << max(fitting.bit_length() - 1, 0))
        return min(large, _SMALL_BATCH) if count <= _SMALL_BATCH else large


def count_of(tables: Arrays) -> int:
    return len(next(iter(tables.values())))


def joined(parts: Sequence[Array]) -> Array:
    """Their rows in one array. A single part is not copied."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


@dataclass(frozen=True)
class _Given:
    """A user's program, which is compiled again only if it differs from the last."""

    digest: str
    program: Program = field(compare=False)


def _given(rows: Rows, given: _Given) -> Program:
    return given.program


def _outputs(rows: Rows, architecture: nn.Architecture) -> Program:
    return Program(architecture.trace(rows).outputs)


def _outputs_and_features(rows: Rows, architecture: nn.Architecture) -> Program:
    trace = architecture.trace(rows)
    return Program(trace.outputs | {FEATURES: flatten(trace.layers[architecture.head.name].input)})


def _activations(rows: Rows, architecture: nn.Architecture) -> Program:
    return Program(architecture.trace(rows).activations)


def _augmented(rows: Rows, architecture: nn.Architecture, augment: Augmentation) -> Program:
    return _outputs(augmented(architecture, rows, augment)[0], architecture)


def _answers(rows: Rows, task: Task) -> Program:
    return Program({"answers": task.answers(rows["x"])})


def _tallies(rows: Rows, description: Description) -> Program:
    return Program(description.tallies(rows, rows))


def _training_outputs(rows: Rows, description: Description, frozen: frozenset[str]) -> Program:
    inputs, _, key = augmented(description.architecture, rows, Augmentation())
    return Program(description.architecture.trace(inputs, frozen=frozen, key=key).outputs)


def _gradients(rows: Rows, description: Description, frozen: frozenset[str]) -> Program:
    step = Backward(rows, Supervised(description, Augmentation()), frozen)
    return Program({"loss": step.loss, **step.gradients})
