"""What a model says of any number of picture files, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from convolt.data.decoding import stream_pictures
from convolt.data.pixels import UNDECIDED
from convolt.data.resizing import stacked
from convolt.model.model import UNFAMILIAR

if TYPE_CHECKING:
    from convolt.data.pictures import PathLike
    from convolt.findings import Finding
    from convolt.model import Model
    from convolt.tasks import Task
    from convolt.tasks.predictions import Prediction

_CHUNK_PICTURES = 1024
_CHUNK_PIXELS = 2**22


def task_with_names(model: Model) -> Task:
    """The model's task, if each of its answers has a name to go by."""
    model.description.require_one_picture()
    task: Task = model.task
    if math.prod(task.shape[:-1]) > 1:
        raise ValueError(
            f"the model gives {task.shape}, and is no classifier (its loss is {task.loss}): "
            "use it from Python"
        )
    return task


def classify(
    model: Model,
    paths: PathLike | Iterable[PathLike],
    *,
    top: int = 1,
    min_confidence: float = 0,
    white: int | None = None,
    workers: int | None = None,
    findings: list[Finding] | None = None,
) -> Iterator[Prediction | OSError]:
    """A prediction for each picture in or below the paths, or the error that names a bad file.

    What was passed over is added to `findings`.
    """
    task, shape = task_with_names(model), model.input_shape
    reading: dict[str, Any] = {
        "pixels": model.pixels or UNDECIDED,
        "white": white,
        "findings": findings,
    }
    stream = stream_pictures(paths, shape, model.resize, workers=workers, **reading)
    size = min(_CHUNK_PICTURES, math.ceil(_CHUNK_PIXELS / math.prod(shape)))
    while chunk := list(islice(stream, size)):
        yield from (error for _, error in chunk if isinstance(error, OSError))
        readable = [(path, pixels) for path, pixels in chunk if not isinstance(pixels, OSError)]
        if not readable:
            continue
        found = model.judged(model.preprocessing.tables(stacked([x for _, x in readable])))
        outputs = found[model.description.outputs[0]]
        answers = model.inference.answers(task, outputs).reshape(len(readable), -1)
        strange = found[UNFAMILIAR].tolist() if UNFAMILIAR in found else [None] * len(readable)
        for (path, _), row, flag in zip(readable, answers, strange, strict=True):
            yield task.prediction(path, flag, row, top=top, min_confidence=min_confidence)
