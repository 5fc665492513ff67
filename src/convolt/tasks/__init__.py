"""What targets mean. A task is one file, and one entry of `TASKS`."""

from __future__ import annotations

from convolt import nn
from convolt.errors import choice
from convolt.graph import Shape
from convolt.tasks.classification import Classification
from convolt.tasks.evaluation import Evaluation
from convolt.tasks.multilabel import Multilabel
from convolt.tasks.regression import Regression
from convolt.tasks.task import Task

__all__ = ["TASKS", "Evaluation", "Task", "task_for"]

TASKS: dict[str, type[Task]] = {x.name: x for x in (Classification, Multilabel, Regression)}
"""A model that names no task gets the first that suits its loss and its outputs."""


def task_for(shape: Shape, loss: str | nn.Loss | None = None, name: str | None = None) -> Task:
    """The task of an output that has this shape for each sample."""
    kinds = [TASKS[choice("task", name, TASKS)]] if name else list(TASKS.values())
    loss = kinds[0].usual_loss if loss is None else nn.as_loss(loss)
    for kind in kinds:
        if kind.suits(loss, shape):
            return kind(loss, shape)
    raise ValueError(f"{name} does not suit the loss {loss} and outputs of shape {shape}")
