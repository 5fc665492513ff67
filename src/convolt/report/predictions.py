"""What a model says of any number of picture files, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from convolt.data.decoding import stream_pictures
from convolt.data.files import picture_files
from convolt.data.pixels import UNDECIDED
from convolt.data.resizing import stacked
from convolt.model.maps import Maps
from convolt.model.model import UNFAMILIAR

if TYPE_CHECKING:
    from convolt.data.pictures import PathLike
    from convolt.findings import Finding
    from convolt.model import Model
    from convolt.report.masks import MaskWriter
    from convolt.tasks import Task
    from convolt.tasks.predictions import Prediction

_CHUNK_PICTURES = 1024
_CHUNK_PIXELS = 2**22


def task_with_names(model: Model) -> Task:
    """The model's task, if each of its answers has a name to go by."""
    model.description.require_one_picture()
    task: Task = model.task
    if math.prod(task.shape[:-1]) > 1 and not Maps.of(model):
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
    writer: MaskWriter | None = None,
) -> Iterator[Prediction | OSError]:
    """A prediction for each picture in or below the paths, or the error that names a bad file.

    What was passed over is added to `findings`, and masks are saved by the `writer`.
    """
    if maps := Maps.of(model):
        yield from _masks(maps, picture_files(paths), white, findings, writer)
        return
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


def _masks(
    maps: Maps,
    files: list[str],
    white: int | None,
    findings: list[Finding] | None,
    writer: MaskWriter | None,
) -> Iterator[Prediction | OSError]:
    for file, picture in zip(files, maps.whole(files, white, findings), strict=True):
        if isinstance(picture, OSError):
            yield picture
            continue
        prediction = maps.task.prediction_of(file, picture.size, maps.blocks(picture, picture.size))
        if writer:
            writer.write(prediction, picture.values)
        yield prediction
