"""The likeliest classes of any number of picture files, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from convolt.data.decoding import stream_pictures
from convolt.data.pixels import UNDECIDED
from convolt.data.resizing import stacked
from convolt.model.model import UNFAMILIAR

if TYPE_CHECKING:
    from convolt.data.pictures import PathLike
    from convolt.findings import Finding
    from convolt.graph import Array
    from convolt.model import Model
    from convolt.tasks.labels import Label

UNSURE = "unsure"
_CHUNK_PICTURES = 1024
_CHUNK_PIXELS = 2**22


@dataclass(frozen=True)
class Prediction:
    path: str
    top: list[tuple[Label, float]]
    """Classes with their probabilities, the answer first and then the likeliest."""
    unsure: bool
    unfamiliar: bool | None
    """Whether the picture is unlike the training pictures. None if the model cannot tell."""

    @property
    def answers(self) -> list[tuple[Label, float]]:
        """`top`, with "unsure" in place of a best class that is not likely enough."""
        return [(UNSURE, self.top[0][1]), *self.top[1:]] if self.unsure else self.top

    def as_dict(self) -> dict[str, Any]:
        label, probability = self.answers[0]
        return {
            "path": self.path,
            "label": label,
            "probability": probability,
            "unsure": self.unsure,
            "unfamiliar": self.unfamiliar,
            "top": [{"label": label, "probability": share} for label, share in self.top],
        }


def classes_of(model: Model) -> Array:
    model.description.require_one_picture()
    if model.classes is None:
        raise ValueError(
            f"the model is no classifier (its loss is {model.loss}): use it from Python"
        )
    return np.asarray(model.classes)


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
    classes, task, shape = classes_of(model).tolist(), model.task, model.input_shape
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
        probabilities = model.inference.answers(task, outputs).reshape(len(readable), -1)
        ranks = task.ranked(probabilities)[:, :top].tolist()
        strange = found[UNFAMILIAR].tolist() if UNFAMILIAR in found else [None] * len(readable)
        for (path, _), row, ranked, flag in zip(
            readable, probabilities, ranks, strange, strict=True
        ):
            best = [(classes[index], float(row[index])) for index in ranked]
            yield Prediction(path, best, best[0][1] < min_confidence, flag)
