"""Tiny JPEG files with no metadata, as in sets like CIFAR.

Pillow takes longer to parse such a file's header than to decode its pixels, so this goes straight
to its decoder, which reads the header again anyway.
"""

from __future__ import annotations

import struct

from PIL import Image

from convolt.data.formats.base import PictureFile

LARGEST_BYTES = 8192
_LARGEST_SIDE = 96
_FRAMES = (0xC0, 0xC2)  # Baseline and progressive.
_HARMLESS = (0xE0, 0xDB, 0xC4, 0xDD, 0xFE)  # JFIF, the two kinds of table, restarts, a comment.
_SCAN = 0xDA


class TinyJpeg(PictureFile):
    deep = False
    memory = 4 * _LARGEST_SIDE**2

    def __init__(self, data: bytes, height: int, width: int, channels: int) -> None:
        self._data, self.size, self.channels = data, (height, width), channels

    def read(self, channels: int | None = None) -> Image.Image:
        mode = "L" if self.channels == 1 else "RGB"
        return Image.frombytes(mode, self.size[::-1], self._data, "jpeg", mode, "")


def tiny_jpeg(data: bytes) -> TinyJpeg | None:
    """The picture, if these first bytes of a file are the whole of one."""
    if len(data) >= LARGEST_BYTES or data[:2] != b"\xff\xd8" or data[-2:] != b"\xff\xd9":
        return None
    place, found = 2, None
    while place + 10 < len(data) and data[place] == 0xFF:
        marker = data[place + 1]
        if marker == _SCAN:
            return found
        if marker in _FRAMES:
            bits, height, width, channels = struct.unpack_from(">BHHB", data, place + 4)
            small = 0 < height <= _LARGEST_SIDE and 0 < width <= _LARGEST_SIDE
            if found or bits != 8 or channels not in (1, 3) or not small:
                break
            found = TinyJpeg(data, height, width, channels)
        elif marker not in _HARMLESS:
            break
        place += 2 + (data[place + 2] << 8 | data[place + 3])
    return None
