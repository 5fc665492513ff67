"""The everyday formats, through Pillow."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageFile

from convolt.data.formats.base import (
    FIRST_FRAME,
    PictureFile,
    held,
    is_sideways,
    on_white,
    require_modest,
    upright,
)
from convolt.data.pixels import DEEP_WHITE
from convolt.graph import Array

Plugin: TypeAlias = tuple[Callable[..., ImageFile.ImageFile], Any]
"""What opens a format, and what tells whether a file starts as that format does."""

# Only these decoders ever see a user's file. Some of Pillow's others start programs.
_PLUGINS = ("Jpeg", "Png", "Bmp", "Gif", "Ppm", "WebP", "Avif")
_DEEP_MODES = ("I;16", "I;16L", "I;16B", "I;16N", "I", "F")
_GREY_MODES = ("1", "L", "LA", "La", *_DEEP_MODES)
_ORIENTATION_HOLDERS = {"exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif"}
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow keeps the high bytes of a 16-bit colour PNG. Told of the other byte order, it keeps the
# low ones. Grey with opacity has four bytes, which one pass gives.
_PNG_PASSES = {
    "RGB;16B": ("RGB;16B", "RGB;16L"),
    "RGBA;16B": ("RGBA;16B", "RGBA;16L"),
    "LA;16B": ("RGBA",),
}
_BAND_PIXELS = 2**20


class PillowFile(PictureFile):
    def __init__(self, file: IO[bytes], start: bytes) -> None:
        self._file, self._start = file, start
        self._image = image = self._opened()
        width, height = image.size
        require_modest(height, width)
        self._orientation = _orientation(image)
        self._passes = _PNG_PASSES.get(str(image.tile[0].args), ()) if image.format == "PNG" else ()
        self.size = (width, height) if is_sideways(self._orientation) else (height, width)
        self.channels = 1 if image.mode in _GREY_MODES or len(self._passes) == 1 else 3
        self.deep = image.mode in _DEEP_MODES or bool(self._passes)
        if _has_more_frames(image):
            self.notes = (FIRST_FRAME,)

    @property
    def memory(self) -> int:
        image = self._image
        copied = image.mode not in ("L", "RGB") or self._orientation != 1
        return image.width * image.height * (20 if self.deep else 8 if copied else 4)

    def draft(self, side: int) -> None:
        if min(self._image.size) >= 2 * side:
            self._image.draft(None, (side, side))

    def read(self, channels: int | None = None) -> Image.Image | Array:
        if self._passes:
            return upright(self._deep_colour(channels), self._orientation)
        image = self._image
        del self._image  # So that each step frees the copy before it.
        image.load()
        orientation = _orientation(image)  # A PNG may have its EXIF after the pixels.
        if channels == 4 and image.mode == "RGBA":
            return upright(np.asarray(image), orientation)
        flat = _flat(image)
        del image
        return _turned(flat, orientation)

    def indexed(self) -> tuple[Array, Array] | None:
        if (image := self._image).mode != "P":
            return None
        indices = upright(np.asarray(image), _orientation(image))
        every = image.crop((0, 0, 256, 1))
        every.putdata(range(256))
        return indices, np.asarray(every.convert("RGBA"))[0]

    def _opened(self) -> ImageFile.ImageFile:
        """Not `Image.open`, whose size limit is the host program's to set, and is below ours."""
        for factory, accepts in _plugins():
            if accepts(self._start) is True:
                self._file.seek(0)
                return factory(self._file, "")
        if self._start[4:8] == b"ftyp" and self._start[8:11] in (b"hei", b"hev", b"mif"):
            raise ValueError("HEIC needs one more package: pip install pillow-heif")
        raise ValueError(
            "it is damaged, or is not a JPEG, PNG, TIFF, WebP, AVIF, BMP, GIF, PNM, HEIC or DICOM"
        )

    def _deep_colour(self, channels: int | None) -> Array:
        def decoded(raw_mode: str) -> Array:
            image = self._opened()
            image.tile = [image.tile[0]._replace(args=raw_mode)]
            return np.asarray(image)

        pairs = np.stack([decoded(raw_mode) for raw_mode in self._passes], axis=-1)
        pixels = pairs.reshape(*pairs.shape[:2], -1).view(">u2").astype(np.uint16)
        if "transparency" in self._image.info:
            pixels[(pixels == self._image.info["transparency"]).all(axis=2)] = DEEP_WHITE
        return pixels if pixels.shape[2] in (3, channels) else on_white(pixels, DEEP_WHITE)


def plain(image: Image.Image) -> Image.Image:
    """The picture upright and on white, in mode L, RGB, I;16 or F. The given one stays as it is."""
    image.load()  # Loading turns a TIFF upright, so it comes before reading the orientation.
    return _turned(_flat(image), _orientation(image))


def _plugins() -> Iterator[Plugin]:
    yield from map(_plugin, _PLUGINS)
    try:
        import pillow_heif
    except ImportError:
        return
    pillow_heif.register_heif_opener()
    yield Image.OPEN["HEIF"]


@functools.cache
def _plugin(name: str) -> Plugin:
    importlib.import_module(f"PIL.{name}ImagePlugin")
    return Image.OPEN[name.upper()]


def _has_more_frames(image: Image.Image) -> bool:
    if image.format == "MPO":  # Cameras add previews and depth maps in this way too.
        entries = image.mpinfo[0xB002][1:]  # type: ignore[attr-defined]
        return any("Multi-Frame" in entry["Attribute"]["MPType"] for entry in entries)
    return getattr(image, "is_animated", False)


def _orientation(image: Image.Image) -> int:
    if _ORIENTATION_HOLDERS.isdisjoint(image.info):
        return 1
    try:
        # A PNG's own method would decode the whole picture, to look behind it.
        found: int = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except SyntaxError:  # Damaged metadata is no reason to lose the pixels.
        return 1
    return found


def _turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image


def _flat(image: Image.Image) -> Image.Image:
    if image.mode in _DEEP_MODES:
        return _deep(image)
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    # A band at a time, since each of these steps makes a copy.
    flat, rows = Image.new(mode, image.size), max(1, _BAND_PIXELS // image.width)
    for top in range(0, image.height, rows):
        band = image.crop((0, top, image.width, min(top + rows, image.height))).convert("RGBA")
        white = Image.new("RGBA", band.size, "white")
        flat.paste(Image.alpha_composite(white, band).convert(mode), (0, top))
    return flat


def _deep(image: Image.Image) -> Image.Image:
    """Pillow's own conversions clip these modes at 255."""
    values = np.asarray(image)
    if image.mode == "I" and image.format in ("PNG", "PPM"):  # These have no more than 16 bits.
        values = values.astype(np.uint16)
    if image.has_transparency_data:
        values = np.where(values == image.info["transparency"], DEEP_WHITE, values)
    return Image.fromarray(held(values)[..., 0])
