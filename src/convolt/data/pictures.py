"""Reading one picture: upright, on white, and with its values and channels whole."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TypeAlias

import numpy as np
from PIL import Image

from convolt.data.formats.base import PictureFile
from convolt.data.formats.dicom import DicomFile
from convolt.data.formats.pillow import PillowFile
from convolt.data.formats.pillow import plain as plain
from convolt.data.formats.tiny_jpeg import LARGEST_BYTES, tiny_jpeg
from convolt.graph import Array

PathLike: TypeAlias = str | os.PathLike[str]

_DICOM_SUFFIXES = (".dcm", ".dicom")
PICTURE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif"),
    *(".avif", ".heic", ".heif", ".pbm", ".pgm", ".ppm", ".pnm", *_DICOM_SUFFIXES),
)
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class PictureError(OSError, ValueError):
    """A file is no picture that can be used. The message names the file and the cause."""


def read_image(path: PathLike) -> Array:
    """A file's pixels as H×W×3 RGB, upright and on white; or H×W×C if it has other channels.

    They are `uint8`, unscaled `uint16` for deep files, or `float32` for signed and float files.
    Colour profiles are ignored.
    """
    with opened(path) as file:
        pixels = np.atleast_3d(np.array(file.read(), order="C"))
    for note in file.notes:
        warnings.warn(f"{note}: {os.fspath(path)}", stacklevel=2)
    return np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else pixels


@contextmanager
def opened(path: PathLike) -> Iterator[PictureFile]:
    """A picture of which only the header is read yet. Any failure inside names the file."""
    name = os.fspath(path)
    try:
        with open(name, "rb") as file:  # noqa: PTH123  (making a Path takes as long as the call)
            yield _identified(file, name)
    except Image.DecompressionBombError as error:
        advice = "it has more pixels than this program lets Pillow read"
        raise PictureError(f"cannot read {name}: {advice} (PIL.Image.MAX_IMAGE_PIXELS)") from error
    except Exception as error:  # On damaged files, decoders raise errors of nearly every type.
        if isinstance(error, OSError) and error.filename:
            raise type(error)(f"cannot read {name}: {error.strerror}") from None
        explained = isinstance(error, ValueError | OSError | SyntaxError | RuntimeError)
        cause = error if explained else f"it is damaged or unusual ({error!r})"
        raise PictureError(f"cannot read {name}: {cause}") from error


def _identified(file: IO[bytes], name: str) -> PictureFile:
    start = file.read(LARGEST_BYTES)
    if tiny := tiny_jpeg(start):
        return tiny
    file.seek(0)
    # Old DICOM files have no mark, and start with a tag of group 2 or 8.
    unmarked = start[:2] in (b"\2\0", b"\10\0", b"\0\10", b"\0\0")
    if start[128:132] == b"DICM" or (unmarked and name.lower().endswith(_DICOM_SUFFIXES)):
        return DicomFile(file)
    if start.startswith(_TIFF_STARTS):
        from convolt.data.formats.tiff import TiffFile  # tifffile is slow to import.

        return TiffFile(file)
    return PillowFile(file, start[:16])
