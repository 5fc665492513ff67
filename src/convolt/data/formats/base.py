"""What the readers of all formats share."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
from PIL import Image

from convolt.data.formats import MAX_PIXELS
from convolt.data.memory import blocks
from convolt.graph import Array

MAX_BYTES = 8 * MAX_PIXELS

FIRST_FRAME = "Only the first page, slice or frame is read of files that have several"
FILLED = "Missing values are filled with their channel's mean in these files"


class PictureFile(ABC):
    """An open file, of which only the header has been read."""

    size: tuple[int, int]
    """Height and width, when upright."""
    channels: int
    deep: bool
    """Its values are not 8-bit pixels."""
    white: int = 0
    """The value of white, if the header states a depth between 8 and 16 bits."""
    notes: tuple[str, ...] = ()
    """What was passed over or decided, each as a heading for a list of such files."""

    @property
    @abstractmethod
    def memory(self) -> int:
        """About the most bytes that reading takes."""

    @abstractmethod
    def read(self, channels: int | None = None) -> Image.Image | Array:
        """The picture, upright: a plain Pillow image, or an array that `held` gave.

        Transparency is laid on white, unless `channels` has room for it as a channel.
        """

    def indexed(self) -> tuple[Array, Array] | None:
        """In place of `read`, if it has a palette: each pixel's index, and each index's RGBA."""
        return None

    def draft(self, side: int) -> None:  # noqa: B027  (only JPEG can)
        """Allow reading at a smaller size, with no side shorter than this."""


def require_modest(height: int, width: int, pixel_bytes: int = 1) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(f"it has more than {MAX_PIXELS // 10**6} megapixels")
    if height * width * pixel_bytes > MAX_BYTES:
        raise ValueError(f"its channels take more than {MAX_BYTES / 10**9:.0f} GB")
    if not height * width * pixel_bytes:
        raise ValueError("it has no pixels")


def held(values: Array) -> Array:
    """As (height, width, channels): pixels as `uint8` or `uint16`, and measurements as floats."""
    if values.dtype.kind not in "uif":
        raise ValueError(f"its values are {values.dtype.name}, and not real numbers")
    dtype = values.dtype.type if values.dtype.type in (np.uint8, np.uint16) else np.float32
    with np.errstate(over="ignore"):
        return np.atleast_3d(values.astype(dtype, copy=False))


def filled(values: Array, gap: float = np.nan) -> bool:
    """Put each channel's mean in place of NaN, infinity and `gap`. Gives whether there were any."""
    found = False
    for channel in np.moveaxis(values, 2, 0) if values.dtype.kind == "f" else ():
        gaps = ~np.isfinite(channel) | (channel == gap)
        if gaps.any():
            channel[gaps] = 0 if gaps.all() else channel.mean(where=~gaps, dtype=np.float64)
            found = True
    return found


def on_white(pixels: Array, white: int, *, premultiplied: bool = False) -> Array:
    """Pixels whose last channel is their opacity, laid on white in place."""
    for rows in blocks(pixels):
        colour, opacity = pixels[rows, :, :-1], pixels[rows, :, -1:] / np.float32(white)
        mixed = (colour if premultiplied else colour * opacity) + white * (1 - opacity)
        colour[...] = np.rint(mixed).clip(0, white)
    return pixels[..., :-1]


def upright(pixels: Array, orientation: int) -> Array:
    """Undo an orientation, as EXIF and TIFF number them."""
    if is_sideways(orientation):
        pixels = pixels.swapaxes(0, 1)
    down, across = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
    return pixels[:: -1 if down else 1, :: -1 if across else 1]


def is_sideways(orientation: int) -> bool:
    return orientation in (5, 6, 7, 8)
