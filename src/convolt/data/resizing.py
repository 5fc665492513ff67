"""The one way from any picture to a model's input, for training and prediction alike."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from PIL import Image

from convolt import errors
from convolt.data.pictures import DEEP_WHITE, TWELVE_BIT_WHITE, PathLike, opened, plain
from convolt.data.strips import Box, Resampling, resampled
from convolt.graph import Array, Shape

Picture: TypeAlias = PathLike | Image.Image | Array

_MODES = ("stretch", "pad", "crop")
_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
_LARGEST_SIDE = 4096
_LUMA = np.array([0.299, 0.587, 0.114])


@dataclass(frozen=True)
class ResizeRule:
    """How a picture becomes an input of a fixed shape. Its fields are plain JSON values."""

    mode: Literal["stretch", "pad", "crop"] = "stretch"
    """Change the proportions, keep them by adding black bars, or keep them by cutting."""
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    keep: float = 1.0
    """For "crop": the share of the largest centred box that is kept, along each side."""
    white: int = DEEP_WHITE
    """The 16-bit value that 8-bit white stands for: 4095 in a model of 12-bit pictures."""
    eight_bit: bool = False
    """The model knows only 8-bit pictures and no nearly black one, so a 16-bit picture with no
    value above 4095 is taken as 12-bit, rather than as nearly black."""

    def __post_init__(self) -> None:
        vars(self).update(
            mode=errors.choice("ResizeRule: mode", self.mode, _MODES),
            interpolation=errors.choice("ResizeRule: interpolation", self.interpolation, _FILTERS),
            keep=errors.number("ResizeRule: keep", self.keep, at_least=0.01, at_most=1),
            white=errors.whole("ResizeRule: white", self.white),
            eight_bit=errors.flag("ResizeRule: eight_bit", self.eight_bit),
        )
        errors.number("ResizeRule: white", self.white, at_most=DEEP_WHITE)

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

    def apply(self, picture: Picture, shape: Shape, *, draft: bool = False) -> Array:
        """A file, Pillow image or array as an array of shape (height, width, channels).

        It is `uint8` unless the picture or the rule is deep; float arrays stay floats. `draft`
        lets a large JPEG file be shrunk while it is decoded, which changes the result a little.
        """
        if isinstance(picture, np.ndarray):
            pixels: Array = self.apply_to_batch(picture[None], shape)[0]
            return pixels
        _require_picture_shape(shape)
        if isinstance(picture, Image.Image):
            return self._from_image(plain(picture), shape)
        with opened(picture) as image:
            if draft:
                side = round(2 * max(shape[:2]) / self.keep)  # Leaves smoothing to the filter.
                if min(image.size) >= 2 * side:
                    image.draft(None, (side, side))
            return self._from_image(plain(image), shape)

    def apply_to_batch(self, pictures: Array, shape: Shape) -> Array:
        """The same pixels as `apply` gives for each, several times as fast if they are small."""
        _require_picture_shape(shape)
        if pictures.ndim not in (3, 4) or not pictures.size or pictures.dtype.kind not in "uif":
            raise ValueError(
                "a picture is an array of numbers of shape (height, width) or (height, width, "
                f"channels), not {pictures.dtype} {pictures.shape[1:]}"
            )
        count, height, width = pictures.shape[:3]
        pixels = pictures.reshape(count, height, width, -1)
        channels = pixels.shape[3]
        if pixels.dtype == np.uint8 and channels in (3, 4) and shape[2] in (1, 3):
            strip = Image.fromarray(pixels.reshape(-1, width, channels))
            return self._from_strip(plain(strip), count, shape)
        dtype = pixels.dtype.name if pixels.dtype.name in ("uint8", "uint16") else "float32"
        if self.eight_bit and dtype == "uint16":
            twelve_bit = pixels.max(axis=(1, 2, 3), keepdims=True) <= TWELVE_BIT_WHITE
            pixels = pixels * np.where(twelve_bit, DEEP_WHITE / TWELVE_BIT_WHITE, 1)
        if channels == 3 and shape[2] == 1:
            pixels = (pixels @ _LUMA)[..., None]
        planes = np.moveaxis(pixels, 3, 0).astype("uint8" if dtype == "uint8" else "float32", "C")
        strips = (Image.fromarray(plane.reshape(-1, width)) for plane in planes)
        pixels = np.concatenate([self._resized(strip, count, shape) for strip in strips], axis=3)
        if dtype == "uint16":
            pixels = np.rint(pixels).clip(0, DEEP_WHITE)
        return self._finished(pixels.astype(dtype, copy=False), shape[2])

    def rescales(self, dtype: np.dtype[Any]) -> bool:
        """Whether it may change pixels of this type even where their shape fits."""
        if dtype == np.uint8:
            return self.white != DEEP_WHITE
        return self.eight_bit and dtype == np.uint16

    def _from_image(self, image: Image.Image, shape: Shape) -> Array:
        if image.mode == "I;16":
            return self.apply(np.asarray(image), shape)
        return self._from_strip(image, 1, shape).reshape(shape)

    def _from_strip(self, strip: Image.Image, count: int, shape: Shape) -> Array:
        strip = strip.convert("L") if shape[2] == 1 else strip
        return self._finished(self._resized(strip, count, shape), shape[2])

    def _resized(self, strip: Image.Image, count: int, shape: Shape) -> Array:
        height, width = strip.height // count, strip.width
        if (height, width) == (shape[0], shape[1]):
            return np.asarray(strip).reshape(count, height, width, -1)
        taken, (left, top, right, bottom) = self.boxes((height, width), shape)
        how = Resampling((right - left, bottom - top), _FILTERS[self.interpolation], taken)
        pixels = resampled(strip, count, how)
        if self.mode != "pad":
            return pixels
        padded = np.zeros((count, shape[0], shape[1], pixels.shape[3]), pixels.dtype)
        padded[:, top:bottom, left:right] = pixels
        return padded

    def _finished(self, pixels: Array, channels: int) -> Array:
        """A resized batch, with the input's channels and on its scale."""
        if (pixels.shape[3], channels) == (1, 3):
            pixels = np.repeat(pixels, 3, axis=3)
        elif pixels.shape[3] != channels:
            raise ValueError(
                f"the picture has {pixels.shape[3]} channels, and the model takes {channels}"
            )
        return pixels if self.white == DEEP_WHITE else deepened(pixels, self.white)


def deepened(pixels: Array, white: int = DEEP_WHITE) -> Array:
    """8-bit pixels as 16-bit ones, in which white is `white`. Other arrays stay as they are."""
    if pixels.dtype != np.uint8:
        return pixels
    levels: Array = np.linspace(0, white, 256).round().astype(np.uint16)
    return levels.take(pixels)


def stacked(pictures: list[Array]) -> Array:
    """Pictures of one shape as one array, which is 16-bit if any of them is."""
    types = {picture.dtype.type for picture in pictures}
    if len(types) == 1:
        return np.array(pictures)
    if np.float32 in types:
        raise TypeError("float arrays cannot be mixed with pixels: their scales differ")
    return np.array([deepened(picture) for picture in pictures])


def require_modest_size(what: str, height: int, width: int) -> None:
    """For the size at which a data set is held."""
    if int(height) * int(width) > _LARGEST_SIDE**2:
        expected = f"at most {_LARGEST_SIDE}×{_LARGEST_SIDE} in area"
        raise errors.invalid(what, (height, width), expected)


def _require_picture_shape(shape: Shape) -> None:
    if len(shape) != 3:
        raise ValueError(f"pictures need an input of (height, width, channels), not {shape}")
