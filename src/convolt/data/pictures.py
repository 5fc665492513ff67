"""Reading one picture: upright, on white, and with deep grey values kept."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeAlias

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from convolt.graph import Array

PathLike: TypeAlias = str | os.PathLike[str]

PICTURE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif"),
    *(".avif", ".heic", ".heif", ".pbm", ".pgm", ".ppm", ".pnm", ".dcm", ".dicom"),
)
MAX_PIXELS = 256_000_000
DEEP_WHITE = 65535
TWELVE_BIT_WHITE = 4095
DEEP_MODES = ("I;16", "I;16L", "I;16B", "I;16N", "I", "F")
GREY_MODES = ("1", "L", "LA", "La", *DEEP_MODES)

# Only these decoders ever see a user's file. Some of Pillow's others start programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_TOO_LARGE = f"it has more than {MAX_PIXELS // 10**6} megapixels"
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class PictureError(OSError, ValueError):
    """A file is no picture that can be used. The message names the file and the cause."""


def read_image(path: PathLike) -> Array:
    """A file's pixels as H×W×3 RGB, upright and on white.

    They are `uint8`, or unscaled `uint16` for deep grey files. Colour profiles are ignored.
    """
    with opened(path) as image:
        pixels = np.array(plain(image))
    return pixels if pixels.ndim == 3 else np.repeat(pixels[..., None], 3, axis=2)


@contextmanager
def opened(path: PathLike) -> Iterator[Image.Image]:
    """A picture of which only the header is read yet. Any failure inside names the file."""
    _raise_pillows_limit()
    name = os.fspath(path)
    try:
        with _identified(name) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(_TOO_LARGE)
            yield image
    except Exception as error:  # On damaged files, decoders raise errors of nearly every type.
        if isinstance(error, OSError) and error.filename:
            raise type(error)(f"cannot read {name}: {error.strerror}") from None
        cause = _TOO_LARGE if isinstance(error, Image.DecompressionBombError) else error
        raise PictureError(f"cannot read {name}: {cause}") from error


@functools.cache
def _raise_pillows_limit() -> None:
    """Pillow's limit is below ours, and can only be set for the whole process."""
    if Image.MAX_IMAGE_PIXELS is not None and Image.MAX_IMAGE_PIXELS < MAX_PIXELS:
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS
        warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def _identified(name: str) -> Image.Image:
    with suppress(UnidentifiedImageError):
        return Image.open(name, formats=_FORMATS)
    try:
        import pillow_heif
    except ImportError:
        if name.lower().endswith((".heic", ".heif")):
            raise ValueError("HEIC needs one more package: pip install pillow-heif") from None
    else:
        pillow_heif.register_heif_opener()
        with suppress(UnidentifiedImageError):
            return Image.open(name, formats=["HEIF"])
    raise ValueError("it is damaged, or is not a JPEG, PNG, TIFF, WebP, BMP, GIF, PNM or HEIC")


def plain(image: Image.Image) -> Image.Image:
    """The picture upright and on white, in mode L, RGB or I;16. The given one is left as it is."""
    image.load()  # Loading turns a TIFF upright, so it comes before reading the orientation.
    turn = _turn(image)
    if image.mode in DEEP_MODES:
        image = _deep(image)
    else:
        mode = "L" if image.mode in GREY_MODES else "RGB"
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        if image.mode != mode:
            image = image.convert(mode)
    return image if turn is None else image.transpose(turn)


def upright_size(image: Image.Image) -> tuple[int, int]:
    """The height and width that `plain` will give, from the header alone."""
    # Pillow gives a TIFF's size upright already, and decodes a whole PNG to look for its EXIF.
    turn = _turn(image) if "exif" in image.info else None
    sideways = turn in [_UPRIGHT[orientation] for orientation in range(5, 9)]
    return (image.width, image.height) if sideways else (image.height, image.width)


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except SyntaxError:  # Damaged metadata is no reason to lose the pixels.
        return None


def _deep(image: Image.Image) -> Image.Image:
    """Pillow's own conversions clip these modes at 255."""
    values = np.asarray(image)
    if image.has_transparency_data:
        values = np.where(values == image.info["transparency"], DEEP_WHITE, values)
    if image.mode == "F" and values.max() <= 1:
        values = np.rint(values * DEEP_WHITE)
    if image.mode in ("I", "F") and (values != np.rint(values).clip(0, DEEP_WHITE)).any():
        raise ValueError(
            f"its values run from {values.min():g} to {values.max():g}, and must be "
            f"whole numbers from 0 to {DEEP_WHITE} or fractions from 0 to 1"
        )
    return Image.fromarray(values.astype(np.uint16))
