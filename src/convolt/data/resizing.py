"""The one way from any picture to a model's input, for training and prediction alike."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from PIL import Image

from convolt import errors
from convolt.data.pictures import DEEP_WHITE, Array, PathLike, opened, plain
from convolt.graph import Shape

Picture: TypeAlias = PathLike | Image.Image | Array
Box: TypeAlias = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""

_MODES = ("stretch", "pad", "crop")
_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
_LUMA = np.array([0.299, 0.587, 0.114])
_TWELVE_BIT_WHITE = 4095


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
    """The model knows only 8-bit pictures, so a 16-bit one with no value above 4095 is taken as
    12-bit, rather than as nearly black."""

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
        if len(shape) != 3:
            raise ValueError(f"pictures need an input of (height, width, channels), not {shape}")
        if isinstance(picture, np.ndarray):
            pixels = self._from_array(picture, shape)
        elif isinstance(picture, Image.Image):
            pixels = self._from_image(plain(picture), shape)
        else:
            with opened(picture) as image:
                if draft:  # Twice the size leaves the smoothing to the rule's own filter.
                    side = round(2 * max(shape[:2]) / self.keep)
                    image.draft(None, (side, side))
                pixels = self._from_image(plain(image), shape)
        return pixels if self.white == DEEP_WHITE else deepened(pixels, self.white)

    def rescales(self, dtype: np.dtype[Any]) -> bool:
        """Whether it may change pixels of this type even where their shape fits."""
        if dtype == np.uint8:
            return self.white != DEEP_WHITE
        return self.eight_bit and dtype == np.uint16

    def _from_image(self, image: Image.Image, shape: Shape) -> Array:
        if image.mode == "I;16":
            return self._from_array(np.asarray(image), shape)
        if shape[2] == 1:
            image = image.convert("L")
        return _with_channels(np.atleast_3d(np.asarray(self._resized(image, shape))), shape[2])

    def _from_array(self, pixels: Array, shape: Shape) -> Array:
        if pixels.ndim not in (2, 3) or not pixels.size or pixels.dtype.kind not in "uif":
            raise ValueError(
                "a picture is an array of numbers of shape (height, width) or (height, width, "
                f"channels), not {pixels.dtype} {pixels.shape}"
            )
        pixels = np.atleast_3d(pixels)
        channels = pixels.shape[2]
        if pixels.dtype == np.uint8 and channels in (3, 4) and shape[2] in (1, 3):
            return self._from_image(plain(Image.fromarray(pixels)), shape)
        dtype = pixels.dtype.name if pixels.dtype.name in ("uint8", "uint16") else "float32"
        if self.eight_bit and dtype == "uint16" and pixels.max() <= _TWELVE_BIT_WHITE:
            pixels = pixels * (DEEP_WHITE / _TWELVE_BIT_WHITE)
        if channels == 3 and shape[2] == 1:
            pixels = (pixels @ _LUMA)[..., None]
        plane_type = np.uint8 if dtype == "uint8" else np.float32
        planes = (Image.fromarray(plane) for plane in np.moveaxis(pixels.astype(plane_type), 2, 0))
        pixels = np.dstack([np.asarray(self._resized(plane, shape)) for plane in planes])
        if dtype == "uint16":
            pixels = np.rint(pixels).clip(0, DEEP_WHITE)
        return _with_channels(pixels.astype(dtype), shape[2])

    def _resized(self, image: Image.Image, shape: Shape) -> Image.Image:
        if image.size == (shape[1], shape[0]):
            return image
        taken, (left, top, right, bottom) = self.boxes((image.height, image.width), shape)
        image = image.resize((right - left, bottom - top), _FILTERS[self.interpolation], taken)
        if self.mode == "pad":  # Pillow fills what a box takes from outside a picture with black.
            image = image.crop((-left, -top, shape[1] - left, shape[0] - top))
        return image


def deepened(pixels: Array, white: int = DEEP_WHITE) -> Array:
    """8-bit pixels as 16-bit ones, in which white is `white`. Other arrays stay as they are."""
    if pixels.dtype != np.uint8:
        return pixels
    levels: Array = np.linspace(0, white, 256).round().astype(np.uint16)
    return levels.take(pixels)


def stacked(pictures: list[Array]) -> Array:
    """Pictures of one shape as one array, which is 16-bit if any of them is."""
    types = {picture.dtype.name for picture in pictures}
    if len(types) == 1:
        return np.stack(pictures)
    if "float32" in types:
        raise TypeError("float arrays cannot be mixed with pixels: their scales differ")
    return np.stack([deepened(picture) for picture in pictures])


def _with_channels(pixels: Array, channels: int) -> Array:
    if pixels.shape[2] == channels:
        return pixels
    if (pixels.shape[2], channels) != (1, 3):
        raise ValueError(
            f"the picture has {pixels.shape[2]} channels, and the model takes {channels}"
        )
    return np.repeat(pixels, 3, axis=2)
