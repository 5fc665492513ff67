"""What targets mean. A task is one file, and one entry of `TASKS`."""

from __future__ import annotations

from dataclasses import replace

from convolt import nn
from convolt.errors import choice
from convolt.graph import Shape
from convolt.tasks.classification import Classification
from convolt.tasks.evaluation import Evaluation
from convolt.tasks.multilabel import Multilabel
from convolt.tasks.regression import Regression
from convolt.tasks.segmentation import Segmentation
from convolt.tasks.targets import Targets
from convolt.tasks.task import Task

__all__ = ["TASKS", "Evaluation", "Task", "task_for", "task_of"]

TASKS: dict[str, type[Task]] = {
    x.name: x for x in (Classification, Multilabel, Segmentation, Regression)
}
"""A model that names no task gets the first that suits its loss and its outputs."""


def task_for(shape: Shape, loss: str | nn.Loss | None = None, name: str | None = None) -> Task:
    """The task of an output that has this shape for each sample."""
    by_name = isinstance(loss, str) and nn.as_loss(loss) == nn.CrossEntropy()
    if by_name and nn.PixelLoss.suits(shape) and not nn.ClassLoss.suits(shape):
        loss = nn.PixelCrossEntropy()
    if name:
        kind = TASKS[choice("task", name, TASKS)]
        loss = kind.usual_loss if loss is None else nn.as_loss(loss)
        if not kind.suits(loss, shape):
            raise ValueError(f"{name} does not suit the loss {loss} and outputs of shape {shape}")
        return kind.asked_for(loss, shape)
    loss = Classification.usual_loss if loss is None else nn.as_loss(loss)
    return next(kind for kind in TASKS.values() if kind.suits(loss, shape))(loss, shape)


def task_of(answers: Targets) -> Task:
    """The task that learns these targets of whole pictures, with an output for each name."""
    task = task_for((len(answers.names),), name=answers.task)
    return replace(task, labels=tuple(answers.names)).settled(answers.y)
