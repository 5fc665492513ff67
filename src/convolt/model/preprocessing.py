"""From whatever users pass as `x` to the tables that a program can read."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from PIL import Image

from convolt import graph, nn
from convolt.backends.device import Arrays
from convolt.data.decoding import read_batches, read_pictures, read_training_pictures
from convolt.data.pixels import PIXEL_TYPES, UNDECIDED, PixelFormat
from convolt.data.resizing import ResizeRule
from convolt.errors import real_array
from convolt.graph import Array, Shape
from convolt.model.several import changed, separated, spread
from convolt.nn.registry import instance, optional

_PATHS = (str, os.PathLike)
_PICTURES = (*_PATHS, Image.Image)


@dataclass(frozen=True)
class Reader:
    """How one input is read."""

    name: str
    shape: Shape
    resize: ResizeRule | None = None
    """Without one, pictures are stretched, and an array of another shape is mostly refused."""
    pixels: PixelFormat | None = None
    """None until training has decided it."""

    def __post_init__(self) -> None:
        optional(instance(ResizeRule))("Model: resize", self.resize)
        optional(instance(PixelFormat))("Model: pixels", self.pixels)

    @property
    def rule(self) -> ResizeRule:
        return self.resize or ResizeRule()

    def samples(self, x: Any, white: int | None = None, resize: bool = True) -> Array:
        """A checked, C-contiguous array of (N, *shape), on the model's scale. Copied if need be."""
        pixels = self.pixels or UNDECIDED
        if type(x) is np.ndarray and x.shape[1:] == self.shape and x.dtype.kind in "uf":
            return pixels.conform(x, white)
        x, are_pictures = self._recognised(x, resize)
        if are_pictures:
            return read_pictures(x, self.shape, self.rule, pixels=pixels, white=white)
        return pixels.conform(x, white)

    def first_samples(self, x: Any, white: int | None) -> tuple[Array, Self]:
        """`samples` to train on, which decide the pixel format if nothing has yet."""
        if self.pixels:
            return self.samples(x, white), self
        x, are_pictures = self._recognised(x, resize=True)
        if are_pictures:
            samples, pixels = read_training_pictures(x, self.shape, self.rule, white=white)
        elif len(x):
            pixels = PixelFormat.of(x, white)
            samples = pixels.conform(x, white)
        else:
            return x, self
        return samples, replace(self, pixels=pixels)

    def _recognised(self, x: Any, resize: bool) -> tuple[Any, bool]:
        """Pictures for the resize rule, and True; or else an array of (N, *shape)."""
        x = list(x) if isinstance(x, Iterator) else x
        if resize and _are_pictures(x, self.shape, has_rule=self.resize is not None):
            return list(x) if isinstance(x, np.ndarray) and x.ndim in (1, 4) else x, True
        _require_one_scale(x)
        return _shaped(real_array("x", x), self.shape), False


@dataclass(frozen=True)
class Preprocessing:
    readers: tuple[Reader, ...]
    """One for each input."""

    @classmethod
    def of(cls, architecture: nn.Architecture) -> Self:
        return cls(tuple(Reader(x.name, x.shape) for x in architecture.inputs))

    def with_setting(self, field: str, given: Any) -> Self:
        values = spread(f"Model: {field}", given, self._names)
        return type(self)(changed(self.readers, field, values, self._names))

    def tables(self, x: Any, white: int | None = None, *, resize_arrays: bool = True) -> Arrays:
        if type(x) is np.ndarray and len(self.readers) == 1:  # A small network takes microseconds.
            return {self.readers[0].name: self.readers[0].samples(x, white, resize_arrays)}
        tables = {}
        for reader, own in self._paired(x):
            resize = resize_arrays or not isinstance(own, np.ndarray)
            tables[reader.name] = reader.samples(own, white, resize)
        return _equally_long(tables)

    def first_tables(self, x: Any, white: int | None) -> tuple[Arrays, Self]:
        """`tables` to train on, and the preprocessing that they decide."""
        found = [reader.first_samples(own, white) for reader, own in self._paired(x)]
        samples, readers = zip(*found, strict=True)
        return _equally_long(dict(zip(self._names, samples, strict=True))), type(self)(readers)

    def batches(self, x: Any, white: int | None) -> Iterator[Arrays]:
        """`tables`, a piece at a time if they are the files and folders of a model's only input."""
        reader, paths = self.readers[0], x if isinstance(x, list | tuple) and x else [x]
        if len(self.readers) == 1 and all(isinstance(path, _PATHS) for path in paths):
            pixels = reader.pixels or UNDECIDED
            for batch in read_batches(paths, reader.shape, reader.rule, pixels=pixels, white=white):
                yield {reader.name: batch}
        else:
            yield self.tables(x, white)

    @cached_property
    def _names(self) -> list[str]:
        return [reader.name for reader in self.readers]

    def _paired(self, x: Any) -> Iterator[tuple[Reader, Any]]:
        return zip(self.readers, separated("x", x, self._names), strict=True)


def _equally_long(tables: Arrays) -> Arrays:
    if len(tables) > 1 and len(set(map(len, tables.values()))) > 1:
        counts = ", ".join(f"{name} has {len(table):,}" for name, table in tables.items())
        raise ValueError(f"each input needs equally many samples, but {counts}")
    return tables


def _are_pictures(x: Any, shape: Shape, *, has_rule: bool) -> bool:
    """Whether `x` is for the resize rule: files, Pillow images, or pixels of another shape."""
    if isinstance(x, _PICTURES):
        return True
    if isinstance(x, np.ndarray) and x.dtype.kind not in "OU":
        if len(shape) != 3 or _fits(x.shape[1:], shape):
            return False
        if has_rule and x.ndim == 4 and len(x):
            return _needs_resizing(x[0], shape, has_rule)
        return _fits(x.shape, shape) or _needs_resizing(x, shape, has_rule)
    is_list = isinstance(x, list | tuple) or np.ndim(x) == 1
    return is_list and any(
        isinstance(item, _PICTURES) or _needs_resizing(item, shape, has_rule) for item in x
    )


def _needs_resizing(x: Any, shape: Shape, has_rule: bool) -> bool:
    """Whether this is one picture that the model cannot take as it is.

    For a model with no rule of its own, an array that is not RGB is more likely a wrong shape.
    """
    if not isinstance(x, np.ndarray) or _fits(x.shape, shape):
        return False
    if has_rule and x.ndim == 3 and x.shape[2:] == shape[2:] and shape[2] not in (1, 3):
        return True
    if x.dtype.type not in PIXEL_TYPES:
        return False
    if x.ndim == 2:
        return has_rule and x.shape[1] != math.prod(shape)
    return x.ndim == 3 and x.shape[2] in ((1, 3, 4) if has_rule else (3,))


def _require_one_scale(x: Any) -> None:
    """NumPy would join pixels and other numbers without scaling the pixels."""
    if isinstance(x, list | tuple) or (getattr(x, "dtype", None) == np.dtype(object) and x.ndim):
        types = {item.dtype.type for item in x if isinstance(item, np.ndarray)}
        if len(types) > 1 and not types.isdisjoint(PIXEL_TYPES):
            names = " and ".join(sorted(kind.__name__ for kind in types))
            raise ValueError(f"x mixes {names} samples, which are on different scales")


def _fits(given: Shape, shape: Shape) -> bool:
    return given == shape or (*given, 1) == shape or given == (*shape, 1)


def _shaped(array: Array, shape: Shape) -> Array:
    given = array.shape[1:]
    if array.ndim and (_fits(given, shape) or array.shape == (0,)):
        return array if given == shape else array.reshape(len(array), *shape)
    hint = ""
    if len(shape) == 3 and given == (shape[2], *shape[:2]):
        hint = ". It looks like NCHW, but channels come last (NHWC): pass x.transpose(0, 2, 3, 1)"
    elif _fits(array.shape, shape):
        hint = ". For one sample, pass x[None]"
    elif given == (math.prod(shape),):
        hint = f". If each row is one sample, pass x.reshape{(-1, *shape)}"
    wanted = graph.format_shape((graph.BATCH, *shape))
    raise ValueError(f"x has shape {array.shape}, but the model takes {wanted}{hint}")
