"""Running a model that answers for each pixel, on pictures of any size and in bounded memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np
from PIL import Image

from convolt.data.files import picture_files
from convolt.data.pixels import UNDECIDED
from convolt.data.resizing import Picture
from convolt.data.whole import WholePicture, read_whole
from convolt.errors import real_array
from convolt.findings import Finding
from convolt.graph import Array, Shape
from convolt.model.contents import Contents
from convolt.model.inference import Inference
from convolt.model.tiles import tiled
from convolt.tasks import Evaluation
from convolt.tasks.task import Blocks, PixelTask

_FLOATS_AT_ONCE = 2**22

Source = Callable[[Shape | None], tuple[Shape, Blocks]]
"""Gives one picture's size and its outputs. Where it has a choice, it takes the size asked for."""


@dataclass(frozen=True)
class Maps:
    """With the resize rule "tile", pictures keep their size. With any other, masks are enlarged."""

    model: Contents

    @classmethod
    def of(cls, model: Contents) -> Maps | None:
        """If the model has one picture for its input, and one output of this kind."""
        is_map = isinstance(model.task, PixelTask) and len(model.description.inputs) == 1
        return cls(model) if is_map and len(model.input_shape) == 3 else None

    @property
    def task(self) -> PixelTask:
        task: PixelTask = self.model.task
        return task

    def results(self, x: Any, white: int | None, convert: Callable[[Array], Array]) -> Any:
        """Each picture's converted outputs: in one array, or in a list if their sizes differ."""
        nothing = convert(np.zeros((0, *self.task.shape), np.float32))
        found = []
        for source in self._sources(x, white):
            size, blocks = source(None)
            found.append(np.empty((*size, *nothing.shape[3:]), nothing.dtype))
            for where, outputs in blocks:
                found[-1][where] = convert(outputs)
        if len({one.shape for one in found}) > 1:
            return found
        return found[0][None] if len(found) == 1 else np.array(found) if found else nothing

    def evaluation(self, x: Any, y: Iterable[Any], white: int | None) -> Evaluation:
        def pairs() -> Iterator[tuple[Array, Blocks]]:
            for row, (source, given) in enumerate(zip_longest(self._sources(x, white), y)):
                if source is None or given is None:
                    raise ValueError("x and y differ in length: each picture needs one mask")
                mask = real_array("y", given)
                mask = mask[..., 0] if mask.shape[2:] == (1,) else mask
                size, blocks = source(mask.shape)
                if mask.shape != size:
                    raise ValueError(f"mask {row} has shape {mask.shape}, and must have {size}")
                yield mask, blocks

        return self.task.evaluation_of(pairs())

    def whole(
        self, pictures: Sequence[Picture], white: int | None, findings: list[Finding] | None = None
    ) -> Iterator[WholePicture | OSError]:
        channels, pixels = self.model.input_shape[2], self.model.pixels or UNDECIDED
        return read_whole(pictures, channels, pixels, white, findings)

    def blocks(self, picture: WholePicture, size: Shape) -> Blocks:
        """The outputs for a mask of this size."""
        model, shape = self.model, self.model.input_shape
        if model.resize.mode == "tile":
            yield from tiled(model.architecture, picture, self._inference.outputs_of)
            return
        small = picture.resized(model.resize, *shape[:2])
        outputs = self._inference.outputs_of(model.architecture, small)
        if size == outputs.shape[:2]:
            yield np.s_[:, :], outputs
            return
        landings = zip(
            model.resize.landings(picture.size, shape), outputs.shape, shape, strict=False
        )
        rows, columns = (places * own // side for places, own, side in landings)
        step = max(1, _FLOATS_AT_ONCE // (len(columns) * outputs.shape[2]))
        for top in range(0, len(rows), step):
            yield np.s_[top : top + step, :], outputs[np.ix_(rows[top : top + step], columns)]

    def _sources(self, x: Any, white: int | None) -> Iterator[Source]:
        model, shape = self.model, self.model.input_shape
        if isinstance(x, np.ndarray) and x.shape[1:] in (shape, shape[:2]):
            samples, step = (
                model.preprocessing.tables(x, white),
                max(1, _FLOATS_AT_ONCE // self.task.size),
            )
            for start in range(0, len(x), step):
                rows = np.arange(start, min(start + step, len(x)))
                (outputs,) = self._inference.outputs(samples, rows).values()
                yield from (partial(_as_it_is, one) for one in outputs)
            return
        for picture in self.whole(pictures_in(x), white):
            if isinstance(picture, OSError):
                raise picture
            yield partial(self._source, picture)

    def _source(self, picture: WholePicture, wanted: Shape | None) -> tuple[Shape, Blocks]:
        as_output = wanted == self.task.shape[:2] and self.model.resize.mode != "tile"
        size = self.task.shape[:2] if as_output else picture.size
        return size, self.blocks(picture, size)

    @property
    def _inference(self) -> Inference:
        return Inference(self.model.description, self.model.state)


def pictures_in(x: Any) -> list[Picture]:
    """Each picture of a file, folder, Pillow image, array, or list of those."""
    if isinstance(x, np.ndarray) and x.dtype.kind not in "OU":
        is_one = x.ndim == 2 or (x.ndim == 3 and x.shape[2] <= 4)
        return [x] if is_one else list(x)
    found: list[Picture] = []
    for one in [x] if isinstance(x, str | os.PathLike | Image.Image) else x:
        if isinstance(one, str | os.PathLike):
            found += picture_files(one)
        else:
            found.append(one if isinstance(one, Image.Image) else np.asarray(one))
    return found


def _as_it_is(outputs: Array, wanted: Shape | None) -> tuple[Shape, Blocks]:
    return outputs.shape[:2], [(np.s_[:, :], outputs)]
