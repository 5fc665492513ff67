"""The values of one page of a TIFF file.

For LZW, packed bits and predicted floats, tifffile needs imagecodecs, which is larger than 80 MB.
Pillow has libtiff, but garbles many kinds of page. So it is only given their bytes to decompress.
"""

from __future__ import annotations

import io
import math
from itertools import accumulate
from typing import IO, Any

import numpy as np
from PIL import Image
from PIL import TiffImagePlugin as Tiff
from tifffile import COMPRESSION, PHOTOMETRIC, PREDICTOR

from convolt.data.formats.base import require_modest
from convolt.data.formats.pillow import plain
from convolt.graph import Array

_IN_TIFFFILE = (COMPRESSION.NONE, COMPRESSION.DEFLATE, COMPRESSION.ADOBE_DEFLATE)
_IN_LIBTIFF = (COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.LZMA, COMPRESSION.ZSTD)
_PREDICTORS = (PREDICTOR.NONE, PREDICTOR.HORIZONTAL, PREDICTOR.FLOATINGPOINT)
_COLOUR_MODELS = (PHOTOMETRIC.SEPARATED, PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB)


def is_for_pillow(page: Any, *, stacked: bool) -> bool:
    """Whether it is a photo, drawing or fax, whose stored values are not yet grey or RGB."""
    if page.photometric == PHOTOMETRIC.PALETTE:
        return not stacked and page.bitspersample <= 8  # Else the palette only colours a display.
    jpeg = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG) and page.bitspersample == 8
    jpeg = jpeg and not _is_jpeg_of_bands(page)
    return bool(jpeg or np.max(page.bitspersample) < 8 or page.photometric in _COLOUR_MODELS)


def through_pillow(file: IO[bytes], index: int) -> Array:
    return np.asarray(plain(_loaded(file, index)))


def values(first: Any, series: Any, place: int) -> Array:
    """(height, width, samples) of the page at this place in a series, or of the only page."""
    if series is not None and series.is_truncated:  # ImageJ describes only its first page.
        dtype, offset = first.parent.byteorder + first.dtype.char, series.dataoffset
        planes = first.parent.filehandle.read_array(
            dtype, first.size, offset + place * first.nbytes
        )
    else:
        page = series[place] if place else first
        if first.is_tiled:
            require_modest(first.tilelength, first.tilewidth, first.nbytes // first.size)
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
        if not first.is_contiguous and max(ends) > first.parent.filehandle.size:
            raise ValueError("it is cut off")
        if sum(page.databytecounts) > first.parent.filehandle.size + 2 * first.nbytes:
            raise ValueError("its strips or tiles overlap")
        planes = _by_segments(first, page) if _needs_help(first) else page.asarray(maxworkers=1)
    pixels: Array = np.moveaxis(planes.reshape(first.shaped)[:, 0], 0, 2)
    return pixels.reshape(first.imagelength, first.imagewidth, -1)


def _is_jpeg_of_bands(page: Any) -> bool:
    """Whether each segment holds one band or four, which need no change of colours."""
    jpeg = page.compression == COMPRESSION.JPEG and page.bitspersample == 8
    return bool(jpeg and page.shaped[-1] in (1, 4))


def _needs_help(page: Any) -> bool:
    if _is_jpeg_of_bands(page):
        return True
    if page.predictor not in _PREDICTORS or page.imagedepth > 1:
        return False
    unusual = page.bitspersample % 8 or page.predictor == PREDICTOR.FLOATINGPOINT
    return page.compression in _IN_LIBTIFF or bool(unusual and page.compression in _IN_TIFFFILE)


def _by_segments(first: Any, page: Any) -> Array:
    """(planes, height, width, samples), from strips or tiles."""
    planes, _, height, width, samples = first.shaped
    rows = first.tilelength if first.is_tiled else min(first.rowsperstrip, height)
    columns = first.tilewidth if first.is_tiled else width
    down, across = math.ceil(height / rows), math.ceil(width / columns)
    if len(page.dataoffsets) < planes * down * across:
        raise ValueError("some of its strips or tiles are missing")
    require_modest(down * rows, across * columns, planes * samples * first.dtype.itemsize)
    row_bytes = math.ceil(columns * samples * first.bitspersample / 8)
    result = np.empty((planes, height, width, samples), first.dtype)
    for plane, start in enumerate(range(0, planes * down * across, down * across)):
        segments = [_segment(page, index) for index in range(start, start + down * across)]
        all_rows = down * across * rows if first.is_tiled else height
        data = _decompressed(first, segments, rows, (row_bytes, all_rows))
        numbers = _numbers(first, data, columns, samples)
        if first.is_tiled:
            tiles = numbers.reshape(down, across, rows, columns, samples).swapaxes(1, 2)
            numbers = tiles.reshape(down * rows, across * columns, samples)
        result[plane] = numbers[:height, :width]
    return result


def _segment(page: Any, index: int) -> bytes:
    file = page.parent.filehandle
    file.seek(page.dataoffsets[index])
    return bytes(file.read(page.databytecounts[index]))


def _decompressed(page: Any, segments: list[bytes], rows: int, size: tuple[int, int]) -> Array:
    """Rows of bytes, from the segments as the strips of an 8-bit grey TIFF."""
    width, height = size
    data = np.zeros((height, width), np.uint8)
    # Maps leave out the segments that hold nothing.
    present = np.repeat([bool(segment) for segment in segments], rows)[:height]
    if segments := list(filter(None, segments)):
        lengths = list(map(len, segments))
        tags = Tiff.ImageFileDirectory_v2()
        tags[Tiff.IMAGEWIDTH] = width
        tags[Tiff.IMAGELENGTH] = int(present.sum())
        tags[Tiff.BITSPERSAMPLE] = 8
        tags[Tiff.COMPRESSION] = int(page.compression)
        tags[Tiff.PHOTOMETRIC_INTERPRETATION] = int(PHOTOMETRIC.MINISBLACK)
        if page.compression == COMPRESSION.JPEG:
            if page.jpegtables:
                tags[Tiff.JPEGTABLES] = page.jpegtables
            if page.shaped[-1] == 4:  # As CMYK, four bands pass through unchanged.
                tags[Tiff.IMAGEWIDTH] = width // 4
                tags[Tiff.SAMPLESPERPIXEL] = 4
                tags[Tiff.PHOTOMETRIC_INTERPRETATION] = int(PHOTOMETRIC.SEPARATED)
        tags[Tiff.FILLORDER] = int(page.fillorder)
        tags[Tiff.ROWSPERSTRIP] = rows
        tags[Tiff.STRIPBYTECOUNTS] = tuple(lengths)
        # Pillow counts these from the end of the tags.
        tags[Tiff.STRIPOFFSETS] = tuple(accumulate(lengths[:-1], initial=0))
        file = io.BytesIO()
        tags.save(file)
        file.writelines(segments)
        data[present] = np.asarray(_loaded(file)).reshape(-1, width)
    return data


def _numbers(page: Any, data: Array, columns: int, samples: int) -> Array:
    """Rows of bytes as (rows, columns, samples)."""
    dtype, bits, count = page.dtype, page.bitspersample, columns * samples
    numbers: Array
    if page.predictor == PREDICTOR.FLOATINGPOINT:
        # A row holds the differences of all first bytes, then of all second bytes, and so on.
        data = data.reshape(len(data), -1, samples).cumsum(axis=1, dtype=np.uint8)
        ordered = data.reshape(len(data), dtype.itemsize, count).swapaxes(1, 2).copy()
        numbers = ordered.view(dtype.newbyteorder(">"))
    elif bits != 8 * dtype.itemsize:
        if dtype != np.uint16:
            raise ValueError(
                f"its {bits}-bit values need one more package: pip install imagecodecs"
            )
        # Each value lies within the three bytes from the one in which it starts.
        starts, shifts = np.divmod(np.arange(count, dtype=np.uint32) * bits, 8)
        a, b, c = (data.take(starts + n, axis=1, mode="clip").astype(np.uint32) for n in range(3))
        numbers = ((a << 16 | b << 8 | c) >> (24 - bits - shifts)) & (2**bits - 1)
    else:
        unsigned = np.dtype(f"u{dtype.itemsize}")
        numbers = data.view(unsigned.newbyteorder(page.parent.byteorder)).astype(unsigned)
        if page.predictor == PREDICTOR.HORIZONTAL:
            numbers = numbers.reshape(-1, columns, samples).cumsum(axis=1, dtype=unsigned)
        numbers = numbers.view(dtype)
    return np.reshape(numbers, (-1, columns, samples))


def _loaded(file: IO[bytes], index: int = 0) -> Image.Image:
    file.seek(0)
    image = Tiff.TiffImageFile(file)
    image.seek(index)
    # Given its memory, Pillow does not apply the host program's size limit in place of ours.
    size = image.tag_v2[Tiff.IMAGEWIDTH], image.tag_v2[Tiff.IMAGELENGTH]
    image.im = Image.new(image.mode, size).im
    image.load()
    return image
