"""All that decides what a model's programs compute. Each is compiled for a part of this."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from convolt import graph, nn
from convolt.data.augmentation import Augmentation, Draw
from convolt.errors import whole
from convolt.graph import Shape, Value
from convolt.model.several import changed, separated, spread
from convolt.nn.symbols import are_symbols, between
from convolt.tasks import Task, task_for
from convolt.training.engine import Rows
from convolt.training.step import Forward

TARGETS, WEIGHTS = "targets/", "weights/"
"""With an output's name, the tables of its targets and of each sample's factor in its loss."""


@dataclass(frozen=True)
class Description:
    architecture: nn.Architecture
    tasks: tuple[Task, ...]
    """One for each output."""

    def __post_init__(self) -> None:
        shapes = [x.shape[1:] for x in self.architecture.structure.outputs.values()]
        if shapes != [task.shape for task in self.tasks]:
            raise ValueError(f"its tasks do not fit its outputs, whose shapes are {shapes}")
        for name in self.outputs:
            if self.prefix(name).startswith(("validation/", "validation_")):
                raise ValueError(
                    f"the scores of an output {name!r} would pass for validation scores: rename it"
                )

    @classmethod
    def of(
        cls, layers: Any, ends: Any, loss: Any, loss_weights: Any, task: Any, normalization: Any
    ) -> Self:
        """From the arguments of `Model`: layers and an input's shape, or inputs and outputs."""
        if are_symbols(layers):
            architecture = between(layers, ends)
        else:
            architecture = nn.Architecture.chain(nn.checked_layers("Model: layers", layers), ends)
        outputs = architecture.structure.outputs
        losses = spread("Model: loss", loss, list(outputs))
        kinds = spread("Model: task", task, list(outputs))
        tasks = tuple(
            task_for(x.shape[1:], losses.get(n), kinds.get(n)) for n, x in outputs.items()
        )
        nn.describe([architecture, *tasks])  # What could not be saved later is refused now.
        made = cls(architecture, tasks).with_normalization(normalization)
        return (
            made
            if loss_weights is None
            else made.with_tasks("weight", loss_weights, "loss_weights")
        )

    @cached_property
    def inputs(self) -> list[str]:
        return [x.name for x in self.architecture.inputs]

    @cached_property
    def outputs(self) -> list[str]:
        return [name for name, _ in self.architecture.outputs]

    def require_one_picture(self) -> None:
        """Recipes, reports and commands take a model from one picture to one answer."""
        if len(self.inputs) > 1 or len(self.outputs) > 1:
            raise ValueError("the model has several inputs or outputs: use its Python methods")

    def named_tasks(self) -> Iterator[tuple[str, Task]]:
        return zip(self.outputs, self.tasks, strict=True)

    def with_tasks(self, field: str, given: Any, what: str) -> Self:
        """With a setting, which users know as `what`, in one field of the tasks."""
        values = spread(f"Model: {what}", given, self.outputs)
        for name, task in self.named_tasks():
            if name in values and not hasattr(task, field):
                raise ValueError(f"the task of {name!r} is {task.name}, which has no {what}")
        return replace(self, tasks=changed(self.tasks, field, values, self.outputs))

    def with_normalization(self, given: Any) -> Self:
        values = spread("Model: normalization", given, self.inputs)
        inputs = changed(self.architecture.inputs, "normalization", values, self.inputs)
        if inputs == self.architecture.inputs:
            return self
        return replace(self, architecture=replace(self.architecture, inputs=inputs))

    def settled(self, y: Any) -> Self:
        pairs = zip(self.tasks, separated("y", y, self.outputs), strict=True)
        return replace(self, tasks=tuple(task.settled(own) for task, own in pairs))

    def with_head(self, classes: int | Iterable[Any]) -> Self:
        labels = tuple(classes) if isinstance(classes, Iterable) else None
        count = whole("with_head: classes", classes if labels is None else len(labels))
        architecture = self.architecture.with_head(count)
        shapes = [x.shape[1:] for x in architecture.structure.outputs.values()]
        had_none = isinstance(self.architecture.head.layer, nn.NoHead)
        first = task_for(shapes[0]) if had_none else _resized(self.tasks[0], shapes[0])
        pairs = zip(self.tasks[1:], shapes[1:], strict=True)
        others = (task if task.shape == shape else _resized(task, shape) for task, shape in pairs)
        return type(self)(architecture, (replace(first, labels=labels), *others))

    def slice(self, start: int | str, stop: int | str | None) -> Self:
        architecture = self.architecture.slice(start, stop)
        if architecture.nodes[-1].name == self.architecture.nodes[-1].name:
            return type(self)(architecture, self.tasks)
        outputs = architecture.structure.outputs.values()
        return type(self)(
            architecture, tuple(task_for(x.shape[1:], self.tasks[0].loss) for x in outputs)
        )

    def prefix(self, output: str) -> str:
        """How the names of an output's tallies begin."""
        return f"{output}/" if len(self.tasks) > 1 else ""

    def tallies(self, outputs: Rows, tables: Rows) -> dict[str, Value]:
        """For each sample, the loss that is reported, and whatever else the tasks count."""
        found = {"loss": self.losses(outputs, tables, reported=True)}
        for name, task in self.named_tasks():
            own = task.tallies(outputs[name], tables[TARGETS + name])
            if prefix := self.prefix(name):
                own = {"loss": _losses(task.loss.reported(), name, outputs, tables)} | own
            found |= {prefix + key: value for key, value in own.items()}
        return found

    def losses(self, outputs: Rows, tables: Rows, *, reported: bool = False) -> Value:
        first, *others = (
            _losses(x.loss.reported() if reported else x.loss, name, outputs, tables) * x.weight
            for name, x in self.named_tasks()
        )
        return sum(others, first)

    def scores(self, means: Mapping[str, Any]) -> dict[str, float]:
        """Those of a history. With several outputs they are named like "mask_loss"."""
        found = {"loss": means["loss"]}
        for name, task in self.named_tasks():
            start = self.prefix(name)
            own = {x.removeprefix(start): means[x] for x in means if x.startswith(start)}
            own = {"loss": own.pop("loss")} | task.scores(own)
            found |= {start.replace("/", "_") + key: score for key, score in own.items()}
        return found


@dataclass(frozen=True)
class Supervised:
    """The objective of `fit`: the tasks' losses, on augmented samples."""

    description: Description
    augment: Augmentation

    @property
    def loss_growth(self) -> float:
        return max(task.loss_growth for task in self.description.tasks)

    def forward(self, rows: Rows, frozen: frozenset[str]) -> Forward:
        description = self.description
        inputs, draw, key = augmented(description.architecture, rows, self.augment)
        trace = description.architecture.trace(inputs, frozen=frozen, key=key)
        with graph.labelled("loss"):
            spatial = [TARGETS + x for x, task in description.named_tasks() if task.is_spatial]
            tables = {**rows, **{name: draw.moved(rows[name]) for name in spatial}}
            losses = description.losses(trace.outputs, tables)
            return Forward(trace, losses, description.tallies(trace.outputs, tables))

    def scores(self, means: Mapping[str, Any]) -> dict[str, float]:
        return self.description.scores(means)


def augmented(
    architecture: nn.Architecture, rows: Rows, augment: Augmentation
) -> tuple[dict[str, Value], Draw, Value]:
    """The inputs of a training step, the changes drawn for them, and each sample's random key."""
    epoch = graph.argument("epoch", (), "int32")
    key = graph.fold_in(graph.argument("seed", (), "int32"), graph.row_numbers())
    inputs = {x.name: rows[x.name] for x in architecture.inputs}
    with graph.labelled("input"):
        draw = augment.draw(max(inputs.values(), key=lambda x: x.ndim), key, epoch)
        inputs |= {name: draw.picture(x) for name, x in inputs.items() if x.ndim == 4}
    return inputs, draw, graph.fold_in(key, epoch)


def _resized(task: Task, shape: Shape) -> Task:
    """A task for outputs of another shape. It keeps its kind if that was chosen by name."""
    loss = task.loss
    if isinstance(loss, nn.CrossEntropy):
        loss = replace(loss, class_weights=None)
    was_chosen = type(task) is not type(task_for(task.shape, loss))
    new = type(task)(loss, shape) if was_chosen else task_for(shape, loss)
    return replace(new, weight=task.weight)


def _losses(loss: nn.Loss, output: str, outputs: Rows, tables: Rows) -> Value:
    losses = loss.per_sample(outputs[output], tables[TARGETS + output])
    return losses * tables[WEIGHTS + output] if WEIGHTS + output in tables else losses
