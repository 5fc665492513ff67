"""The one way from any picture to a model's input, for training and prediction alike."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from convolt import errors
from convolt.data.formats.base import held
from convolt.data.formats.pillow import plain
from convolt.data.levels import BRIGHTEST_FRACTION, Levels
from convolt.data.pictures import PathLike, opened
from convolt.data.pixels import DEEP_WHITE
from convolt.graph import Array, Shape

Picture: TypeAlias = PathLike | Image.Image | Array
Box: TypeAlias = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""

_MODES = ("stretch", "pad", "crop", "tile")
_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
_SMALL_SIDE = 64
_LARGEST_SIDE = 4096
_LUMA = np.array([0.299, 0.587, 0.114])


class NeedsMemory(Exception):
    """Its argument is the number of bytes that a picture takes while it is read."""


class Resized(NamedTuple):
    """One picture at the input's shape, with its own values."""

    pixels: Array
    levels: Levels | None
    """What its values were like before resizing, unless they are 8-bit."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ResizeRule:
    """How a picture becomes an input of a fixed shape. Its fields are plain JSON values."""

    mode: Literal["stretch", "pad", "crop", "tile"] = "stretch"
    """Change the proportions, keep them by adding black bars, or keep them by cutting.

    With "tile", a model that answers for each pixel takes pictures at their own size, a piece at a
    time. Where a single input must show all of a picture, it is stretched.
    """
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    keep: float = 1.0
    """For "crop": the share of the largest centred box that is kept, along each side."""

    def __post_init__(self) -> None:
        vars(self).update(
            mode=errors.choice("ResizeRule: mode", self.mode, _MODES),
            interpolation=errors.choice("ResizeRule: interpolation", self.interpolation, _FILTERS),
            keep=errors.number("ResizeRule: keep", self.keep, at_least=0.01, at_most=1),
        )

    def boxes(self, picture: Shape, target: Shape) -> tuple[Box, tuple[int, int, int, int]]:
        """Which box of a picture lands on which box of the input. Shapes begin (height, width)."""
        (height, width), (rows, columns) = picture[:2], target[:2]
        taken_height, taken_width = float(height), float(width)
        filled_rows, filled_columns = rows, columns
        # A picture of the input's size counts as resized already, so arrays pass unchanged.
        if self.mode == "crop" and (height, width) != (rows, columns):
            step = min(height / rows, width / columns) * self.keep
            taken_height, taken_width = min(rows * step, height), min(columns * step, width)
        elif self.mode == "pad":
            step = max(height / rows, width / columns)
            filled_rows, filled_columns = (max(1, round(side / step)) for side in (height, width))
        x, y = (width - taken_width) / 2, (height - taken_height) / 2
        left, top = (columns - filled_columns) // 2, (rows - filled_rows) // 2
        return (x, y, width - x, height - y), (left, top, left + filled_columns, top + filled_rows)

    def sources(self, picture: Shape, target: Shape) -> list[Array]:
        """The picture's nearest row for each of the input's, or -1 in a bar; likewise columns."""
        taken, filled = self.boxes(picture, target)
        return _nearest(target, filled, taken, left=-1, right=-1)

    def landings(self, picture: Shape, target: Shape) -> list[Array]:
        """The input's nearest row for each of the picture's, and likewise for columns."""
        ends = zip(_nearest(picture, *self.boxes(picture, target)), target, strict=False)
        return [places.clip(max=side - 1) for places, side in ends]

    def apply(self, picture: Picture, shape: Shape, *, draft: bool = False) -> Array:
        """A file, Pillow image or array as an array of shape (height, width, channels).

        Values keep their scale, as `uint8`, `uint16` or `float32`. `draft` lets a large JPEG file
        be shrunk while it is decoded, which changes the result a little.
        """
        return self.read(picture, shape, draft=draft).pixels

    def read(
        self, picture: Picture, shape: Shape, *, draft: bool = False, memory: float = math.inf
    ) -> Resized:
        """`apply`, with the evidence of the picture's scale, and what was passed over.

        A file that would take more bytes than `memory` raises `NeedsMemory`.
        """
        _require_picture_shape(shape)
        if isinstance(picture, np.ndarray):
            pixels = self.apply_to_batch(picture[None], shape)[0]
            return Resized(pixels, None if pixels.dtype == np.uint8 else Levels.of(picture[None]))
        if isinstance(picture, Image.Image):
            return self._resized(plain(picture), shape)
        with opened(picture) as file:
            if draft:
                file.draft(round(2 * max(shape[:2]) / self.keep))  # Leaves smoothing to the filter.
            if file.memory <= memory:
                pixels, levels, _ = self._resized(file.read(shape[2]), shape)
                return Resized(pixels, levels and levels._replace(stated=file.white), file.notes)
        raise NeedsMemory(file.memory)

    def apply_to_batch(self, pictures: Array, shape: Shape) -> Array:
        """The same pixels as `apply` gives for each. An 8-bit fourth channel may be opacity."""
        _require_picture_shape(shape)
        if pictures.ndim not in (3, 4) or not pictures.size or pictures.dtype.kind not in "uif":
            raise ValueError(
                "a picture is an array of numbers of shape (height, width) or (height, width, "
                f"channels), not {pictures.dtype} {pictures.shape[1:]}"
            )
        _, height, width, channels = (*pictures.shape, 1)[:4]
        if pictures.dtype == np.uint8 and channels == 4 and shape[2] in (1, 3):
            images = (plain(Image.fromarray(picture)) for picture in pictures)
            return np.array([self._from_image(image, shape) for image in images])
        squares = height == width <= _SMALL_SIDE and shape[0] == shape[1] and self.mode != "crop"
        if pictures.dtype == np.uint8 and channels in (1, 3) and squares:
            return _with_channels(self._small_squares(pictures, shape), shape[2])
        return np.array([self._from_array(held(picture), shape) for picture in pictures])

    def _resized(self, picture: Image.Image | Array, shape: Shape) -> Resized:
        if isinstance(picture, Image.Image) and picture.mode in ("L", "RGB"):
            return Resized(self._from_image(picture, shape), None)
        values = held(np.asarray(picture))
        levels = None if values.dtype == np.uint8 else Levels.of(values[None])
        return Resized(self._from_array(values, shape), levels)

    def _from_image(self, image: Image.Image, shape: Shape) -> Array:
        if shape[2] == 1 and image.mode != "L":
            image = image.convert("L")
        return _with_channels(self._resampled(image, shape), shape[2])

    def _from_array(self, values: Array, shape: Shape) -> Array:
        dtype, channels = values.dtype, values.shape[2]
        if dtype == np.uint8 and channels == 3:
            return self._from_image(Image.fromarray(values), shape)
        if values.shape[:2] != tuple(shape[:2]):
            working = np.uint8 if dtype == np.uint8 else np.float32
            planes = (values[..., channel].astype(working) for channel in range(channels))
            values = np.dstack([self._resampled(Image.fromarray(one), shape) for one in planes])
        if (channels, shape[2]) == (3, 1):
            values = (values @ _LUMA)[..., None]
        if dtype == np.uint16 and values.dtype != dtype:
            values = np.rint(values).clip(0, DEEP_WHITE)
        return _with_channels(values.astype(dtype, "C"), shape[2])

    def _resampled(self, image: Image.Image, shape: Shape) -> Array:
        width, height = image.size
        if (height, width) != (shape[0], shape[1]):
            taken, (left, top, right, bottom) = self.boxes((height, width), shape)
            image = image.resize((right - left, bottom - top), _FILTERS[self.interpolation], taken)
            if self.mode == "pad":
                image = image.crop((-left, -top, shape[1] - left, shape[0] - top))
        return np.asarray(image).reshape(shape[0], shape[1], -1)

    def _small_squares(self, pictures: Array, shape: Shape) -> Array:
        """Sets like MNIST in two calls of Pillow, since a call for each outweighs the work.

        Rows are resized with the pictures one below the other, and columns with them side by side.
        """
        (count, own), side, kind = pictures.shape[:2], shape[0], _FILTERS[self.interpolation]
        colours = (3,) if pictures.shape[3:] == (3,) else ()
        below = Image.fromarray(pictures.reshape(-1, own, *colours))
        below = (below.convert("L") if shape[2] == 1 else below).resize((side, count * own), kind)
        abreast = np.asarray(below).reshape(count, own, -1).swapaxes(0, 1).reshape(own, -1)
        done = Image.fromarray(abreast).resize((abreast.shape[1], side), kind)
        return np.array(done).reshape(side, count, side, -1).swapaxes(0, 1)


def _nearest(shape: Shape, box: Box, other: Box, **outside: float) -> list[Array]:
    """Where the centres of a shape's rows and of its columns lie, if one box becomes the other."""
    spans = ((np.arange(shape[x]) + 0.5, box[1 - x :: 2], other[1 - x :: 2]) for x in (0, 1))
    return [np.interp(*span, **outside).astype(int) for span in spans]


def _with_channels(pixels: Array, channels: int) -> Array:
    if (pixels.shape[-1], channels) == (1, 3):
        return np.repeat(pixels, 3, axis=-1)
    if pixels.shape[-1] != channels:
        raise ValueError(
            f"the picture has {pixels.shape[-1]} channels, and the model takes {channels}"
        )
    return pixels


def stacked(pictures: list[Array]) -> Array:
    """Pictures of one shape as one array, in a type that holds them all on the graph's scale."""
    types = {picture.dtype.type for picture in pictures}
    if len(types) == 1:
        return np.array(pictures)
    if np.float32 not in types:
        return np.array([one * np.uint16(257 if one.itemsize == 1 else 1) for one in pictures])
    floats = [one for one in pictures if one.dtype.kind == "f"]
    if any(np.abs(one).mean() > BRIGHTEST_FRACTION for one in floats):
        raise TypeError("measurements cannot be mixed with pixels: their scales differ")
    whites = [1 if one.dtype.kind == "f" else np.iinfo(one.dtype).max for one in pictures]
    return np.array([one * np.float32(1 / w) for one, w in zip(pictures, whites, strict=True)])


def require_modest_size(what: str, height: int, width: int) -> None:
    """For the size at which a data set is held."""
    if int(height) * int(width) > _LARGEST_SIDE**2:
        expected = f"at most {_LARGEST_SIDE}×{_LARGEST_SIDE} in area"
        raise errors.invalid(what, (height, width), expected)


def _require_picture_shape(shape: Shape) -> None:
    if len(shape) != 3:
        raise ValueError(f"pictures need an input of (height, width, channels), not {shape}")
