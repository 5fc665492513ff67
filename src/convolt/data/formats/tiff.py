"""TIFF, with its values and channels whole: microscopes' stacks, satellites' bands, and photos."""

from __future__ import annotations

import logging
import math
import re
from functools import cached_property
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from convolt.data.formats import tiff_pages
from convolt.data.formats.base import (
    FILLED,
    FIRST_FRAME,
    PictureFile,
    filled,
    held,
    is_sideways,
    on_white,
    require_modest,
    upright,
)
from convolt.graph import Array

_MOST_CHANNELS = 512
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)

# It logs each odd tag of each file, which Python prints unless a program has set up logging.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class TiffFile(PictureFile):
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        # An OME file may name others, which are pictures of their own here.
        self._tiff = tifffile.TiffFile(file, _multifile=False)
        self._page: Any = self._tiff.pages.first
        self._series: Any = None
        self._places, self._channels_last = [0], False
        if self._tiff.pages.is_multipage or self._tiff.is_imagej:
            self._choose_pages()
        page, count = self._page, len(self._places)
        self._for_pillow = tiff_pages.is_for_pillow(page, stacked=count > 1)
        height, width, self._bands = page.imagelength, page.imagewidth, page.samplesperpixel * count
        if self._channels_last:
            height, width, self._bands = count, height, width
        self._bytes = -(-int(np.max(page.bitspersample)) // 8) * self._bands
        require_modest(height, width, self._bytes)
        self._orientation = page.tags.valueof("Orientation", 1)
        self.size = (width, height) if is_sideways(self._orientation) else (height, width)
        self.deep = not self._for_pillow and page.dtype != np.uint8
        self.white = self._stated_white()
        if page.imagedepth > 1:
            self.notes += (FIRST_FRAME,)

    @property
    def memory(self) -> int:
        return math.prod(self.size) * (3 * self._bytes + 8)

    @cached_property
    def channels(self) -> int:  # type: ignore[override]
        if self._for_pillow:
            grey = self._page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
            return len(self._places) * (1 if grey else 3)
        return self._bands - self._has_transparency()

    def read(self, channels: int | None = None) -> Array:
        if self._for_pillow:
            if self._bands > self.channels and EXTRASAMPLE.UNSPECIFIED in self._page.extrasamples:
                self.notes += ("Extra bands are passed over in files that store CMYK or YCbCr",)
            pages = [self._series[place] if self._series else self._page for place in self._places]
            return np.dstack([tiff_pages.through_pillow(self._file, page.index) for page in pages])
        page, pixels = self._page, self._values
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            grey = pixels[..., :: page.samplesperpixel]
            grey[...] = (self._full if self._is_pixels else page.dtype.kind == "f") - grey
        if filled(pixels, self._gap()):
            self.notes += (FILLED,)
        if channels != self._bands and self._has_transparency():
            premultiplied = page.extrasamples[-1] == EXTRASAMPLE.ASSOCALPHA
            pixels = on_white(pixels, self._full, premultiplied=premultiplied)
        elif channels in (1, 3) and page.photometric == PHOTOMETRIC.RGB and self._bands > 3:
            self.notes += ("The model takes no more than red, green and blue of these files",)
            pixels = pixels[..., :3]
        elif self._is_marked_alpha:
            self.notes += ("A band marked as transparency is read as a channel in these files",)
        return upright(pixels, self._orientation)

    def _choose_pages(self) -> None:
        """Those that are channels of the first picture."""
        found: list[Any] = self._tiff.series
        series, *others = [one for one in found if not one.keyframe.is_reduced] or found
        self._series, self._page = series, series.keyframe
        count = series.size // self._page.size
        promised = (self._tiff.imagej_metadata or {}).get("channels", 1)
        if promised > count and self._page.samplesperpixel == 1:
            raise ValueError("it is cut off, or lacks some of its channels")
        axes = next(n for n in range(series.ndim + 1) if math.prod(series.shape[:n]) >= count)
        places = np.arange(count).reshape(series.shape[:axes]) if count <= 2**24 else np.arange(1)
        is_channel = [axis == "C" for axis in series.axes[: places.ndim]]
        if series.kind == "shaped" and series.axes == "QYX":
            # An array of three axes as tifffile saves it, which says nothing of their meaning.
            first, middle, last = series.shape
            last_is_odd = first == middle != last or (middle != last and last < first)
            if series.shape[2 if last_is_odd else 0] <= _MOST_CHANNELS:
                is_channel, self._channels_last = [True], last_is_odd
                axis = "last" if last_is_odd else "first"
                self.notes += (f"The {axis} of three unnamed axes is read as channels",)
        chosen = places[tuple(slice(None) if wanted else 0 for wanted in is_channel)]
        self._places = [
            place
            for place in np.ravel(chosen).tolist()
            if series.is_truncated or series[place] is not None
        ]
        if len(self._places) < count or any(not one.keyframe.is_mask for one in others):
            self.notes += (FIRST_FRAME,)

    @cached_property
    def _values(self) -> Array:
        pages = [tiff_pages.values(self._page, self._series, place) for place in self._places]
        if self._channels_last:
            return held(np.stack(pages)[..., 0])
        return held(pages[0] if len(pages) == 1 else np.dstack(pages))

    @property
    def _is_pixels(self) -> bool:
        return self._page.dtype in (np.uint8, np.uint16)

    @property
    def _full(self) -> int:
        return int(2**self._page.bitspersample - 1)

    def _stated_white(self) -> int:
        bits = self._page.bitspersample
        if self._tiff.is_ome and (ome := re.search(r'Bits="(\d\d?)"', self._page.description)):
            bits = int(ome[1])
        return int(2**bits - 1) if self._page.dtype == np.uint16 and 8 <= bits < 16 else 0

    def _gap(self) -> float:
        """What maps put where nothing was measured."""
        stated = self._page.tags.valueof("GDAL_NODATA", "nan")
        with np.errstate(over="ignore"):
            return float(np.float32(stated.replace(",", ".")))

    @property
    def _is_marked_alpha(self) -> bool:
        page = self._page
        colours = 3 if page.photometric == PHOTOMETRIC.RGB else 1
        alone = self._bands == page.samplesperpixel == colours + 1
        return alone and any(kind in _ALPHAS for kind in page.extrasamples)

    def _has_transparency(self) -> bool:
        if not (self._is_marked_alpha and self._is_pixels):
            return False
        if not (self._page.is_geotiff or self._tiff.is_shaped):
            return True
        # GDAL and tifffile mark any fourth band so. Real opacity is mostly all or nothing.
        band = self._values[..., -1]
        return bool(2 * np.count_nonzero(band == self._full) >= np.count_nonzero(band))
