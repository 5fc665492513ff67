"""Pictures at their own size, from which a model takes one window at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from convolt.data import scales
from convolt.data.pictures import opened, plain
from convolt.data.pixels import PixelFormat
from convolt.data.resizing import Picture, ResizeRule
from convolt.data.workers import Batch, decode
from convolt.findings import Finding, ignored
from convolt.graph import Array


class WholePicture(NamedTuple):
    """It keeps its own type and, if it is grey, one channel, since it may be very large."""

    values: Array
    channels: int
    pixels: PixelFormat
    factor: float

    @property
    def size(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    def window(self, top: int, left: int, height: int, width: int) -> Array:
        """As a model's input. Where the picture ends, it is mirrored."""
        values = self.values[top : top + height, left : left + width]
        if values.shape[:2] != (height, width):
            short = (0, height - values.shape[0]), (0, width - values.shape[1]), (0, 0)
            values = np.pad(values, short, "symmetric")
        return self._scaled(ResizeRule().apply(values, (height, width, self.channels)))

    def resized(self, rule: ResizeRule, height: int, width: int) -> Array:
        return self._scaled(rule.apply(self.values, (height, width, self.channels)))

    def _scaled(self, values: Array) -> Array:
        if values.dtype == np.uint8:
            return self.pixels.scaled(values, self.factor)
        return values * np.float32(self.factor)


def read_whole(
    pictures: Sequence[Picture],
    channels: int,
    pixels: PixelFormat,
    white: int | None = None,
    findings: list[Finding] | None = None,
) -> Iterator[WholePicture | OSError]:
    """One at a time, all on one scale: at the first deep picture, the rest are looked at too."""
    factors: dict[type, float] = {}
    findings = [] if findings is None else findings
    noted: dict[str, list[str]] = {}
    for place, picture in enumerate(pictures):
        try:
            values, notes = _values(picture, channels)
        except OSError as error:
            yield error
            continue
        for note in notes:
            noted.setdefault(note, []).append(str(picture))
        dtype = ResizeRule().apply(values[:1, :1], (1, 1, channels)).dtype.type
        if dtype not in factors:
            deep = dtype is not np.uint8
            rest = pictures[place:] if deep else [values[:1, :1].copy()]
            if deep:
                del values  # Two deep pictures at once might not fit.
            small = decode(rest, (1, 1, channels), ResizeRule(), workers=1)
            evidence = scales.gather(one for one in small if isinstance(one, Batch))
            factors |= (new := scales.factors_for(pixels, evidence, white))
            findings += scales.decisions(pixels, new, white)
            if deep:
                values = _values(picture, channels)[0]
        yield WholePicture(values, channels, pixels, factors[dtype])
        del values  # Before the next one is read.
    findings += [finding for note, files in noted.items() for finding in ignored(note, files)]


def _values(picture: Picture, channels: int) -> tuple[Array, tuple[str, ...]]:
    if isinstance(picture, np.ndarray):
        return np.atleast_3d(picture), ()
    if isinstance(picture, Image.Image):
        return np.atleast_3d(np.asarray(plain(picture))), ()
    with opened(picture) as file:
        values = np.atleast_3d(np.asarray(file.read(channels)))
        ResizeRule().apply(values[:1, :1], (1, 1, channels))  # Wrong channels name the file.
    return values, file.notes
