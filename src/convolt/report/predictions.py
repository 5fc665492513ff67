"""The likeliest classes of any number of picture files, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from convolt.data import stacked, stream_pictures

if TYPE_CHECKING:
    from convolt.data.pictures import PathLike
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
    """Classes with their probabilities, likeliest first."""
    unsure: bool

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
            "top": [{"label": label, "probability": share} for label, share in self.top],
        }


def classes_of(model: Model) -> Array:
    if model.classes is None:
        raise ValueError(
            f"the model is no classifier (its loss is {model.loss}): use it from Python"
        )
    return model.classes


def classify(
    model: Model,
    paths: PathLike | Iterable[PathLike],
    *,
    top: int = 1,
    min_confidence: float = 0,
    workers: int | None = None,
) -> Iterator[Prediction | OSError]:
    """A prediction for each picture in or below the paths, or the error that names a bad file."""
    classes = classes_of(model).tolist()
    stream = stream_pictures(paths, model.input_shape, model.resize, workers=workers)
    size = min(_CHUNK_PICTURES, math.ceil(_CHUNK_PIXELS / math.prod(model.input_shape)))
    while chunk := list(islice(stream, size)):
        yield from (error for _, error in chunk if isinstance(error, OSError))
        readable = [(path, pixels) for path, pixels in chunk if not isinstance(pixels, OSError)]
        if not readable:
            continue
        probabilities = model.predict_proba(stacked([pixels for _, pixels in readable]))
        ranks = np.argsort(-probabilities, kind="stable")[:, :top].tolist()
        for (path, _), row, ranked in zip(readable, probabilities, ranks, strict=True):
            best = [(classes[index], float(row[index])) for index in ranked]
            yield Prediction(path, best, best[0][1] < min_confidence)
